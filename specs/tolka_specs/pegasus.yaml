extends: _fairseq_pre_norm
class: tolka_models.families.bart:Pegasus

defaults: {pad_token_id: 0, eos_token_id: 1, decoder_start_token_id: 0}

tokens: {bos: $pad_token_id, unk: 105}

spec:
  encoder: &stack
    embedding:
      positions: {type: LearnedPositions, count: $max_position_embeddings}
  decoder: *stack
