# The text model of a checkpoint that also reads images.
extends: gemma3_text
section: text_config

requires:
  # Transformers accepts a cap here and does not apply it.
  final_logit_softcapping: [null]

checkpoint:
  ignore: [vision_tower.*, multi_modal_projector.*]
