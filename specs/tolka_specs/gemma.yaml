extends: llama
class: tolka_models.families.gemma:Gemma

defaults:
  vocab_size: 256000
  hidden_size: 3072
  intermediate_size: 24576
  num_hidden_layers: 28
  num_attention_heads: 16
  num_key_value_heads: 16
  head_dim: 256
  hidden_act: gelu_pytorch_tanh
  max_position_embeddings: 8192
  tie_word_embeddings: true
  bos_token_id: 2
  eos_token_id: 1

requires:
  use_bidirectional_attention: [false, null]

parts:
  norm: {gain_offset: 1}

spec:
  decoder:
    embedding: {scale: $embedding_scale}
