extends: _gpt_keys
class: tolka_models.families.gpt2:GPT2

defaults:
  vocab_size: 50257
  hidden_size: 768
  num_hidden_layers: 12
  num_attention_heads: 12
  max_position_embeddings: 1024
  scale_attn_weights: true
  scale_attn_by_inverse_layer_idx: false
  tie_word_embeddings: true

requires:
  add_cross_attention: [false]

spec:
  decoder:
    embedding:
      positions: {type: LearnedPositions, count: $max_position_embeddings}
    layers:
      attention:
        scale: $scales[i]

checkpoint:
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
