extends: _t5gemma
class: tolka_models.families.t5gemma:T5Gemma2

spellings:
  encoder: encoder.text_config
  eoi_token_index: encoder.eoi_token_index

defaults:
  final_logit_softcapping: null
  eoi_token_index: 256000

checkpoint:
  suffixes: {embed_tokens.eoi_embedding: image_end.weight}
  weights:
    image_end.marks: image_end.marks
    "{stack}.embedding.image_end": "{stack}.image_end"
    "{stack}.layers.{i}.attention.query_norm": "{stack}.layers.{i}.self_attn.q_norm"
    "{stack}.layers.{i}.attention.key_norm": "{stack}.layers.{i}.self_attn.k_norm"
    decoder.layers.{i}.attention.memory_key: decoder.layers.{i}.self_attn.k_proj
    decoder.layers.{i}.attention.memory_value: decoder.layers.{i}.self_attn.v_proj
  ties:
    decoder.embedding.tokens: {to: encoder.embedding.tokens, when: $tie_word_embeddings}
    decoder.embedding.image_end: {to: encoder.embedding.image_end, when: $tie_word_embeddings}
    head: {to: encoder.embedding.tokens, when: $tie_word_embeddings}
  ignore: [encoder.vision_tower.*, encoder.multi_modal_projector.*]
