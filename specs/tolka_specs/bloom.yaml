extends: _megatron

defaults:
  vocab_size: 250880
  hidden_size: 64
  num_hidden_layers: 2
  num_attention_heads: 8
  apply_residual_connection_post_layernorm: false
  bos_token_id: 1
  eos_token_id: 2

requires:
  # Transformers leaves out the output biases with this.
  slow_but_exact: [false]

spec:
  decoder:
    embedding: {norm: $norm}
    layers:
      attention:
        positions: {type: Alibi}
        norms: {replaces_input: $apply_residual_connection_post_layernorm}
      feed_forward:
        activation: gelu_tanh
        norms: {replaces_input: $apply_residual_connection_post_layernorm}

checkpoint:
  weights:
    decoder.embedding.norm: word_embeddings_layernorm
