# Falcon-7B and Falcon-RW as first released.
extends: falcon

defaults:
  multi_query: false
  parallel_attn: false

requires:
  apply_residual_connection_post_layernorm: [false]
