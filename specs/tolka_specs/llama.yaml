class: tolka_models.families.llama:Llama

defaults:
  hidden_act: silu
  rms_norm_eps: 1.0e-6
  attention_bias: false
  mlp_bias: false
  tie_word_embeddings: false
  bos_token_id: 1
  eos_token_id: 2

tokens: {bos: $bos_token_id, eos: $eos_token_id}

spec:
  decoder:
    width: $hidden_size
    embedding:
      tokens: {size: $vocab_size, width: $hidden_size}
    norm: &norm {kind: rms, epsilon: $rms_norm_eps}
    layers:
      repeat: $num_hidden_layers
      attention:
        heads: $num_attention_heads
        kv_heads: $num_key_value_heads
        head_width: $head_dim
        bias: $attention_bias
        output_bias: $attention_bias
        rotary: $rotary
        norms: {input: *norm}
      feed_forward:
        width: $intermediate_size
        activation: $activation
        gated: true
        bias: $mlp_bias
        norms: {input: *norm}
  head: {size: $vocab_size}

checkpoint:
  prefixes: [model.]
  weights:
    decoder.embedding.tokens: embed_tokens
    decoder.layers.{i}.attention.input_norm: layers.{i}.input_layernorm
    decoder.layers.{i}.attention.query: layers.{i}.self_attn.q_proj
    decoder.layers.{i}.attention.key: layers.{i}.self_attn.k_proj
    decoder.layers.{i}.attention.value: layers.{i}.self_attn.v_proj
    decoder.layers.{i}.attention.output: layers.{i}.self_attn.o_proj
    decoder.layers.{i}.feed_forward.input_norm: layers.{i}.post_attention_layernorm
    decoder.layers.{i}.feed_forward.input: layers.{i}.mlp.gate_proj
    decoder.layers.{i}.feed_forward.gate: layers.{i}.mlp.up_proj
    decoder.layers.{i}.feed_forward.output: layers.{i}.mlp.down_proj
    decoder.norm: norm
    head: lm_head
  ties:
    head: {to: decoder.embedding.tokens, when: $tie_word_embeddings}
  ignore: ["*rotary_emb.inv_freq"]
