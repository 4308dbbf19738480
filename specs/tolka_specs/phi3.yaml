extends: llama
class: tolka_models.families.phi:Phi3

defaults:
  vocab_size: 32064
  hidden_size: 3072
  intermediate_size: 8192
  rms_norm_eps: 1.0e-5
  max_position_embeddings: 4096
  original_max_position_embeddings: 4096
  partial_rotary_factor: 1
  sliding_window: null
  eos_token_id: 32000

checkpoint:
  weights:
    decoder.layers.{i}.attention.{query,key,value}:
      from: layers.{i}.self_attn.qkv_proj
      shares: [$queries_per_key, 1, 1]
    decoder.layers.{i}.feed_forward.{input,gate}: layers.{i}.mlp.gate_up_proj
