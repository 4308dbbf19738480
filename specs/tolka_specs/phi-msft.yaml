# Phi in the MixFormer layout, which Transformers does not read.
extends: _gpt_keys
class: tolka_models.families.phi:MixFormer

spellings:
  num_key_value_heads: n_head_kv

defaults:
  num_key_value_heads: null
  rotary_dim: 32
  # Left to the file: there is no common default.
  vocab_size: null
  hidden_size: null
  num_hidden_layers: null
  num_attention_heads: null

spec:
  decoder:
    layers:
      parallel: true
      attention: {rotary: {width: $rotary_dim}}
      feed_forward: {norms: {input: null}}
  head: {bias: true}

checkpoint:
  weights:
    decoder.embedding.tokens: embd.wte
    decoder.layers.{i}.attention.input_norm: h.{i}.ln
    decoder.layers.{i}.attention.{query,key,value}:
      from: h.{i}.mixer.Wqkv
      shares: [$queries_per_key, 1, 1]
    decoder.layers.{i}.attention.output: h.{i}.mixer.out_proj
    decoder.layers.{i}.feed_forward.input: h.{i}.mlp.fc1
    decoder.layers.{i}.feed_forward.output: h.{i}.mlp.fc2
    decoder.norm: lm_head.ln
    head: lm_head.linear
