extends: gemma2
class: tolka_models.families.gemma:Gemma3

defaults:
  vocab_size: 262208
  attn_logit_softcapping: null
  final_logit_softcapping: null
  sliding_window_pattern: 6
  max_position_embeddings: 131072
  rope_theta: 1000000
  rope_local_base_freq: 10000

requires:
  sliding_window_pattern: null
  # Transformers accepts a cap here and does not apply it.
  attn_logit_softcapping: [null]

spec:
  decoder:
    layers:
      attention: {query_norm: $norm, key_norm: $norm}

checkpoint:
  prefixes: [model.language_model., language_model.model., language_model., model.]
