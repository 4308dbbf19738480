# Decoders whose configuration has GPT-2's keys.
extends: _gpt

spellings:
  hidden_size: [hidden_size, n_embd]
  num_hidden_layers: [num_hidden_layers, n_layer]
  num_attention_heads: [num_attention_heads, n_head]
  max_position_embeddings: [max_position_embeddings, n_positions]
  intermediate_size: n_inner
  hidden_act: activation_function

defaults:
  intermediate_size: null
  hidden_act: gelu_new
  bos_token_id: 50256
  eos_token_id: 50256

tokens: {unk: $eos_token_id}
