# The layout that BLOOM and Falcon share.
extends: _gpt

spellings:
  hidden_size: [n_embed, hidden_size]
  num_hidden_layers: [num_hidden_layers, n_layer]
  num_attention_heads: [num_attention_heads, n_head]

defaults:
  tie_word_embeddings: true

checkpoint:
  weights:
    decoder.embedding.tokens: word_embeddings
    decoder.layers.{i}.attention.input_norm: h.{i}.input_layernorm
    decoder.layers.{i}.attention.{query,key,value}:
      from: h.{i}.self_attention.query_key_value
      groups: $num_key_value_heads
      shares: [$queries_per_key, 1, 1]
    decoder.layers.{i}.attention.output: h.{i}.self_attention.dense
    decoder.layers.{i}.feed_forward.input_norm: h.{i}.post_attention_layernorm
    decoder.layers.{i}.feed_forward.input: h.{i}.mlp.dense_h_to_4h
    decoder.layers.{i}.feed_forward.output: h.{i}.mlp.dense_4h_to_h
    decoder.norm: ln_f
