extends: _gpt
class: tolka_models.families.opt:OPT

spellings:
  intermediate_size: ffn_dim
  hidden_act: activation_function

defaults:
  vocab_size: 50272
  hidden_size: 768
  intermediate_size: 3072
  num_hidden_layers: 12
  num_attention_heads: 12
  hidden_act: relu
  max_position_embeddings: 2048
  word_embed_proj_dim: null
  do_layer_norm_before: true
  _remove_final_layer_norm: false
  layer_norm_elementwise_affine: true
  enable_bias: true
  tie_word_embeddings: true
  bos_token_id: 2
  eos_token_id: 2

parts:
  norm: {epsilon: 1.0e-5, gain: $layer_norm_elementwise_affine, bias: $layer_norm_elementwise_affine}
  norms: {when: $do_layer_norm_before, then: {input: $norm}, else: {residual: $norm}}
  bias: $enable_bias

spec:
  decoder:
    embedding:
      tokens: {width: $token_width}
      projection: $projected
      positions: {type: LearnedPositions, count: $max_position_embeddings, offset: 2}
    layers:
      attention: {norms: $norms}
      feed_forward: {norms: $norms}
    norm: {when: $final_norm, then: $norm}
    projected_width: {when: $projected, then: $token_width}

checkpoint:
  prefixes: [model.decoder., decoder.]
  weights:
    decoder.embedding.tokens: embed_tokens
    decoder.embedding.projection: project_in
    decoder.embedding.positions: embed_positions
    decoder.layers.{i}.attention.input_norm:
      {when: $do_layer_norm_before, then: "layers.{i}.self_attn_layer_norm"}
    decoder.layers.{i}.attention.residual_norm:
      {when: $do_layer_norm_before, then: null, else: "layers.{i}.self_attn_layer_norm"}
    decoder.layers.{i}.attention.query: layers.{i}.self_attn.q_proj
    decoder.layers.{i}.attention.key: layers.{i}.self_attn.k_proj
    decoder.layers.{i}.attention.value: layers.{i}.self_attn.v_proj
    decoder.layers.{i}.attention.output: layers.{i}.self_attn.out_proj
    decoder.layers.{i}.feed_forward.input_norm:
      {when: $do_layer_norm_before, then: "layers.{i}.final_layer_norm"}
    decoder.layers.{i}.feed_forward.residual_norm:
      {when: $do_layer_norm_before, then: null, else: "layers.{i}.final_layer_norm"}
    decoder.layers.{i}.feed_forward.input: layers.{i}.fc1
    decoder.layers.{i}.feed_forward.output: layers.{i}.fc2
    decoder.norm: final_layer_norm
    decoder.projection: project_out
  ignore: [version]
