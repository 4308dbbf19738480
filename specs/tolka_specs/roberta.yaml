extends: bert
class: tolka_models.families.bert:Roberta

defaults: {pad_token_id: 1, bos_token_id: 0, eos_token_id: 2}

tokens: {bos: $bos_token_id, eos: $eos_token_id}

spec:
  encoder:
    embedding:
      positions: {count: $position_count, offset: $position_offset}

checkpoint:
  prefixes: [roberta.]
