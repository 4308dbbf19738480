# The text model of a Ministral 3 that also reads images.
extends: ministral3
section: text_config

defaults:
  tie_word_embeddings: true

requires:
  model_type: [ministral3]

checkpoint:
  prefixes: [model.language_model., language_model.model., language_model., model.]
  ignore: [vision_tower.*, multi_modal_projector.*]
