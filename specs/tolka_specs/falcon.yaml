extends: _megatron
class: tolka_models.families.falcon:Falcon

spellings:
  intermediate_size: ffn_hidden_size
  hidden_act: activation

defaults:
  vocab_size: 65024
  hidden_size: 4544
  intermediate_size: null
  num_hidden_layers: 32
  num_attention_heads: 71
  num_kv_heads: null
  multi_query: true
  new_decoder_architecture: false
  parallel_attn: true
  num_ln_in_parallel_attn: null
  hidden_act: gelu
  bias: false
  alibi: false
  max_position_embeddings: 2048
  rope_theta: 10000
  bos_token_id: 11
  eos_token_id: 11

parts:
  bias: $bias

spec:
  decoder:
    layers:
      parallel: $parallel_attn
      attention:
        rotary: {when: $alibi, then: null, else: "$rotaries[i]"}
        positions: {when: $alibi, then: {type: Alibi, scale: $alibi_scale}}
      feed_forward:
        norms: {input: {when: $two_norms, then: $norm}}

checkpoint:
  weights:
    decoder.layers.{i}.attention.input_norm: ["h.{i}.input_layernorm", "h.{i}.ln_attn"]
    decoder.layers.{i}.feed_forward.input_norm: ["h.{i}.post_attention_layernorm", "h.{i}.ln_mlp"]
