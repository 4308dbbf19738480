extends: llama

defaults:
  vocab_size: 151936
  intermediate_size: 22016
  num_key_value_heads: 32
  max_position_embeddings: 32768
  use_sliding_window: false
  sliding_window: 4096
  max_window_layers: 28
  layer_types: null
  bos_token_id: null
  eos_token_id: null

spec:
  decoder:
    layers:
      attention: {bias: true, output_bias: false}
