# What decoder-only families share. The class works out $head_dim, $num_key_value_heads,
# $queries_per_key, $intermediate_size, $activation, $windows and $rotaries.
class: tolka_models.families.decoder:Decoder

defaults:
  tie_word_embeddings: false
  bos_token_id: null
  eos_token_id: null

requires:
  is_causal: [true, null]

tokens: {bos: $bos_token_id, eos: $eos_token_id}

spec:
  decoder:
    width: $hidden_size
    embedding:
      tokens: {size: $vocab_size, width: $hidden_size}
    norm: $norm
    layers:
      repeat: $num_hidden_layers
      attention:
        heads: $num_attention_heads
        kv_heads: $num_key_value_heads
        head_width: $head_dim
        window: $windows[i]
        norms: {input: $norm}
      feed_forward:
        width: $intermediate_size
        activation: $activation
        norms: {input: $norm}
  head: {size: $vocab_size}

checkpoint:
  weights:
    head: lm_head
  ties:
    head: {to: decoder.embedding.tokens, when: $tie_word_embeddings}
