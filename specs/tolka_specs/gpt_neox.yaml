extends: _gpt

spellings:
  layer_norm_epsilon: layer_norm_eps
  rope_theta: [rotary_emb_base, rope_theta]
  partial_rotary_factor: [rotary_pct, partial_rotary_factor]

defaults:
  vocab_size: 50432
  hidden_size: 6144
  intermediate_size: 24576
  num_hidden_layers: 44
  num_attention_heads: 64
  hidden_act: gelu
  attention_bias: true
  use_parallel_residual: true
  max_position_embeddings: 2048
  rope_theta: 10000
  partial_rotary_factor: 0.25
  bos_token_id: 0
  eos_token_id: 2

spec:
  decoder:
    layers:
      parallel: $use_parallel_residual
      attention:
        bias: $attention_bias
        output_bias: $attention_bias
        rotary: $rotaries[i]

checkpoint:
  prefixes: [gpt_neox.]
  weights:
    decoder.embedding.tokens: embed_in
    decoder.layers.{i}.attention.input_norm: layers.{i}.input_layernorm
    decoder.layers.{i}.attention.{query,key,value}:
      from: layers.{i}.attention.query_key_value
      groups: $num_attention_heads
    decoder.layers.{i}.attention.output: layers.{i}.attention.dense
    decoder.layers.{i}.feed_forward.input_norm: layers.{i}.post_attention_layernorm
    decoder.layers.{i}.feed_forward.input: layers.{i}.mlp.dense_h_to_4h
    decoder.layers.{i}.feed_forward.output: layers.{i}.mlp.dense_4h_to_h
    decoder.norm: final_layer_norm
    head: [embed_out, lm_head]
