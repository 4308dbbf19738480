extends: _t5gemma
class: tolka_models.families.t5gemma:T5Gemma

defaults:
  final_logit_softcapping: 30

checkpoint:
  weights:
    decoder.layers.{i}.cross_attention.input_norm: decoder.layers.{i}.pre_cross_attn_layernorm
    decoder.layers.{i}.cross_attention.query: decoder.layers.{i}.cross_attn.q_proj
    decoder.layers.{i}.cross_attention.key: decoder.layers.{i}.cross_attn.k_proj
    decoder.layers.{i}.cross_attention.value: decoder.layers.{i}.cross_attn.v_proj
    decoder.layers.{i}.cross_attention.output: decoder.layers.{i}.cross_attn.o_proj
    decoder.layers.{i}.cross_attention.output_norm: decoder.layers.{i}.post_cross_attn_layernorm
  ties:
    head: {to: decoder.embedding.tokens, when: $tie_word_embeddings}
