class: tolka_models.families.gpt2:GPT2

defaults:
  activation_function: gelu_new
  layer_norm_epsilon: 1.0e-5
  n_inner: null
  n_positions: 1024
  scale_attn_weights: true
  scale_attn_by_inverse_layer_idx: false
  tie_word_embeddings: true
  bos_token_id: 50256
  eos_token_id: 50256

requires:
  add_cross_attention: [false]

tokens: {bos: $bos_token_id, eos: $eos_token_id, unk: $eos_token_id}

spec:
  decoder:
    width: $n_embd
    embedding:
      tokens: {size: $vocab_size, width: $n_embd}
      positions: {type: LearnedPositions, count: $n_positions}
    norm: &norm {kind: layer, epsilon: $layer_norm_epsilon, bias: true}
    layers:
      repeat: $n_layer
      attention:
        heads: $n_head
        head_width: $head_width
        scale: $scales[i]
        bias: true
        output_bias: true
        norms: {input: *norm}
      feed_forward:
        width: $n_inner
        activation: $activation
        bias: true
        norms: {input: *norm}
  head: {size: $vocab_size}

checkpoint:
  prefixes: [transformer.]
  weights:
    decoder.embedding.tokens: wte
    decoder.embedding.positions: wpe
    decoder.layers.{i}.attention.input_norm: h.{i}.ln_1
    decoder.layers.{i}.attention.{query,key,value}: {from: "h.{i}.attn.c_attn", transpose: true}
    decoder.layers.{i}.attention.output: {from: "h.{i}.attn.c_proj", transpose: true}
    decoder.layers.{i}.feed_forward.input_norm: h.{i}.ln_2
    decoder.layers.{i}.feed_forward.input: {from: "h.{i}.mlp.c_fc", transpose: true}
    decoder.layers.{i}.feed_forward.output: {from: "h.{i}.mlp.c_proj", transpose: true}
    decoder.norm: ln_f
    head: lm_head
  ties:
    head: {to: decoder.embedding.tokens, when: $tie_word_embeddings}
  # The causal mask, which old checkpoints saved.
  ignore: [h.*.attn.bias, h.*.attn.masked_bias]
