extends: qwen2

defaults:
  head_dim: 128

spec:
  decoder:
    layers:
      attention:
        bias: $attention_bias
        output_bias: $attention_bias
        query_norm: $norm
        key_norm: $norm
