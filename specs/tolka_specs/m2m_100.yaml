# NLLB has this model_type too.
extends: _fairseq_pre_norm
class: tolka_models.families.bart:M2M100

defaults: {activation_function: relu, scale_embedding: true}

spec:
  encoder: &stack
    embedding:
      positions: {type: SinusoidalPositions, steps: $position_steps, shift: $position_shift}
  decoder: *stack
