extends: _fairseq_post_norm

spec:
  encoder: &stack
    embedding:
      positions: {type: LearnedPositions, count: $max_position_embeddings, offset: 2}
      norm: {kind: layer, epsilon: 1.0e-5, bias: true}
  decoder: *stack
