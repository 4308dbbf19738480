# Gemma 4 without inputs for each layer, and without experts.
extends: gemma4_text

defaults:
  max_position_embeddings: 262144
  sliding_window: 1024

spec:
  decoder:
    layer_inputs: null
    layers:
      feed_forward: {mixture: null}
