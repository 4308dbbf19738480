extends: _fairseq_post_norm
class: tolka_models.families.bart:Marian

defaults:
  share_encoder_decoder_embeddings: true
  eos_token_id: 0
  pad_token_id: 58100
  decoder_start_token_id: 58100

tokens: {bos: null, unk: 1}

spec:
  encoder: &stack
    embedding:
      positions: {type: LearnedPositions, count: $max_position_embeddings}
  decoder: *stack
