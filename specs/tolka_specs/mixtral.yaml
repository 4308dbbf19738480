extends: _experts

defaults:
  intermediate_size: 14336
  num_key_value_heads: 8
  num_experts: 8
  num_experts_per_tok: 2
  rms_norm_eps: 1.0e-5
  max_position_embeddings: 131072
  rope_theta: 1000000

spec:
  decoder:
    layers:
      feed_forward:
        experts: {count: $num_experts, active: $num_experts_per_tok}
