extends: t5
class: tolka_models.families.t5:MT5

defaults: {feed_forward_proj: gated-gelu, tie_word_embeddings: false}
