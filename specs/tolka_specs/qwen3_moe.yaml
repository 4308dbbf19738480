extends: _experts
class: tolka_models.families.qwen3_moe:Qwen3Moe

defaults:
  vocab_size: 151936
  hidden_size: 2048
  intermediate_size: 6144
  num_hidden_layers: 24
  num_key_value_heads: 4
  num_experts: 128
  num_experts_per_tok: 8
  moe_intermediate_size: 768
  norm_topk_prob: false
  decoder_sparse_step: 1
  mlp_only_layers: null
  max_position_embeddings: 32768
  use_sliding_window: false
  sliding_window: 4096
  bos_token_id: null
  eos_token_id: null

spec:
  decoder:
    layers:
      attention: {query_norm: $norm, key_norm: $norm}
      feed_forward:
        width: {when: "$sparse[i]", then: $moe_intermediate_size, else: $intermediate_size}
        experts:
          when: $sparse[i]
          then: {count: $num_experts, active: $num_experts_per_tok, renormalize: $norm_topk_prob}
