extends: _fairseq_pre_norm
class: tolka_models.families.bart:MBart

defaults: {decoder_start_token_id: null}

spec:
  encoder: &stack
    embedding:
      positions: {type: LearnedPositions, count: $max_position_embeddings, offset: 2}
      norm: {kind: layer, epsilon: 1.0e-5, bias: true}
  decoder: *stack
