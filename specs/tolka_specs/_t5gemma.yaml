# What T5Gemma and T5Gemma2 share. The class names the family that describes each stack.
spellings:
  final_logit_softcapping: decoder.final_logit_softcapping
  bos_token_id: [decoder.bos_token_id, bos_token_id]
  eos_token_id: [eos_token_id, decoder.eos_token_id]

defaults:
  encoder: {}
  decoder: {}
  tie_word_embeddings: true
  bos_token_id: 2
  eos_token_id: 1

requires:
  is_encoder_decoder: [true]

tokens: {bos: $bos_token_id, eos: $eos_token_id, decoder_start: $bos_token_id}

spec:
  encoder: $encoder
  decoder: $decoder
  head: {size: $vocab_size, softcap: $logit_softcap}

checkpoint:
  prefixes: [model.]
  weights:
    "{stack}.embedding.tokens": "{stack}.embed_tokens"
    "{stack}.layers.{i}.attention.input_norm": "{stack}.layers.{i}.pre_self_attn_layernorm"
    "{stack}.layers.{i}.attention.query": "{stack}.layers.{i}.self_attn.q_proj"
    "{stack}.layers.{i}.attention.key": "{stack}.layers.{i}.self_attn.k_proj"
    "{stack}.layers.{i}.attention.value": "{stack}.layers.{i}.self_attn.v_proj"
    "{stack}.layers.{i}.attention.output": "{stack}.layers.{i}.self_attn.o_proj"
    "{stack}.layers.{i}.attention.output_norm": "{stack}.layers.{i}.post_self_attn_layernorm"
    "{stack}.layers.{i}.feed_forward.input_norm": "{stack}.layers.{i}.pre_feedforward_layernorm"
    "{stack}.layers.{i}.feed_forward.input": "{stack}.layers.{i}.mlp.gate_proj"
    "{stack}.layers.{i}.feed_forward.gate": "{stack}.layers.{i}.mlp.up_proj"
    "{stack}.layers.{i}.feed_forward.output": "{stack}.layers.{i}.mlp.down_proj"
    "{stack}.layers.{i}.feed_forward.output_norm": "{stack}.layers.{i}.post_feedforward_layernorm"
    "{stack}.norm": "{stack}.norm"
    head: lm_head.out_proj
