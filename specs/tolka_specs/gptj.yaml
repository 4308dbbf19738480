extends: _gpt_keys

defaults:
  vocab_size: 50400
  hidden_size: 4096
  num_hidden_layers: 28
  num_attention_heads: 16
  rotary_dim: 64

spec:
  decoder:
    layers:
      parallel: true
      attention:
        bias: false
        output_bias: false
        rotary: {width: $rotary_dim, interleaved: true}
      feed_forward: {norms: {input: null}}
  head: {bias: true}

checkpoint:
  weights:
    decoder.embedding.tokens: wte
    decoder.layers.{i}.attention.input_norm: h.{i}.ln_1
    decoder.layers.{i}.attention.query: h.{i}.attn.q_proj
    decoder.layers.{i}.attention.key: h.{i}.attn.k_proj
    decoder.layers.{i}.attention.value: h.{i}.attn.v_proj
    decoder.layers.{i}.attention.output: h.{i}.attn.out_proj
    decoder.layers.{i}.feed_forward.input: h.{i}.mlp.fc_in
    decoder.layers.{i}.feed_forward.output: h.{i}.mlp.fc_out
    decoder.norm: ln_f
