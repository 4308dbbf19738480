extends: _gpt
class: tolka_models.families.phi:Phi

spellings:
  layer_norm_epsilon: layer_norm_eps

defaults:
  vocab_size: 51200
  hidden_size: 2048
  intermediate_size: 8192
  num_hidden_layers: 24
  num_attention_heads: 32
  num_key_value_heads: null
  head_dim: null
  hidden_act: gelu_new
  qk_layernorm: false
  max_position_embeddings: 2048
  rope_theta: 10000
  partial_rotary_factor: 0.5
  bos_token_id: 1
  eos_token_id: 2

spec:
  decoder:
    layers:
      parallel: true
      attention:
        rotary: $rotaries[i]
        query_norm: {when: $qk_layernorm, then: $norm}
        key_norm: {when: $qk_layernorm, then: $norm}
      feed_forward: {norms: {input: null}}
  head: {bias: true}

checkpoint:
  prefixes: [model.]
  weights:
    decoder.embedding.tokens: embed_tokens
    decoder.layers.{i}.attention.input_norm: layers.{i}.input_layernorm
    decoder.layers.{i}.attention.query: layers.{i}.self_attn.q_proj
    decoder.layers.{i}.attention.key: layers.{i}.self_attn.k_proj
    decoder.layers.{i}.attention.value: layers.{i}.self_attn.v_proj
    decoder.layers.{i}.attention.query_norm: layers.{i}.self_attn.q_layernorm
    decoder.layers.{i}.attention.key_norm: layers.{i}.self_attn.k_layernorm
    decoder.layers.{i}.attention.output: layers.{i}.self_attn.dense
    decoder.layers.{i}.feed_forward.input: layers.{i}.mlp.fc1
    decoder.layers.{i}.feed_forward.output: layers.{i}.mlp.fc2
    decoder.norm: final_layernorm
