extends: _gpt

spellings:
  hidden_size: [hidden_size, d_model]
  num_hidden_layers: [num_hidden_layers, n_layers]
  num_attention_heads: [num_attention_heads, n_heads]
  alibi: attn_config.alibi
  alibi_bias_max: attn_config.alibi_bias_max
  attn_type: attn_config.attn_type
  clip_qkv: attn_config.clip_qkv
  prefix_lm: attn_config.prefix_lm
  qk_ln: attn_config.qk_ln
  softmax_scale: attn_config.softmax_scale

defaults:
  vocab_size: 50368
  hidden_size: 2048
  num_hidden_layers: 24
  num_attention_heads: 16
  softmax_scale: null
  clip_qkv: null
  tie_word_embeddings: true

# Transformers runs MPT as if these always had the values below, and MosaicML's code does not.
requires:
  alibi: [true]
  alibi_bias_max: [8]
  attn_type: [multihead_attention]
  expansion_ratio: [4]
  logit_scale: [null]
  no_bias: [true]
  norm_type: [low_precision_layernorm, layernorm]
  prefix_lm: [false]
  qk_ln: [false]

parts:
  norm: {bias: false}
  bias: false

spec:
  decoder:
    layers:
      attention:
        scale: $softmax_scale
        clip: {when: $clip_qkv, then: $clip_qkv, else: 0}
        positions: {type: Alibi}

checkpoint:
  weights:
    decoder.embedding.tokens: wte
    decoder.layers.{i}.attention.input_norm: blocks.{i}.norm_1
    decoder.layers.{i}.attention.{query,key,value}: blocks.{i}.attn.Wqkv
    decoder.layers.{i}.attention.output: blocks.{i}.attn.out_proj
    decoder.layers.{i}.feed_forward.input_norm: blocks.{i}.norm_2
    decoder.layers.{i}.feed_forward.input: blocks.{i}.ffn.up_proj
    decoder.layers.{i}.feed_forward.output: blocks.{i}.ffn.down_proj
    decoder.norm: norm_f
