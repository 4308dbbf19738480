extends: llama

defaults:
  intermediate_size: 14336
  num_key_value_heads: 8
  max_position_embeddings: 131072
  sliding_window: 4096
  layer_types: null
