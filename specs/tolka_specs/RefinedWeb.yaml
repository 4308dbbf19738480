# Falcon-40B as first released.
extends: RefinedWebModel

spellings:
  num_kv_heads: n_head_kv

defaults:
  new_decoder_architecture: true
  parallel_attn: true
