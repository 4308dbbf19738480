# What BART and its relatives share. They differ in their positions and in where their norms stand.
class: tolka_models.families.bart:Bart

defaults:
  activation_function: gelu
  max_position_embeddings: 1024
  scale_embedding: false
  tie_word_embeddings: true
  bos_token_id: 0
  pad_token_id: 1
  eos_token_id: 2
  decoder_start_token_id: 2

requires:
  # Transformers would apply it to both stacks.
  is_causal: [null]

tokens: {bos: $bos_token_id, eos: $eos_token_id, unk: 3, decoder_start: $decoder_start_token_id}

spec:
  encoder:
    width: $d_model
    embedding:
      tokens: {size: $vocab_size, width: $d_model}
      scale: $embedding_scale
    layers:
      repeat: $encoder_layers
      attention:
        heads: $encoder_attention_heads
        head_width: $encoder_head_width
        bias: true
        output_bias: true
      feed_forward: {width: $encoder_ffn_dim, activation: $activation, bias: true}
  decoder:
    width: $d_model
    embedding:
      tokens: {size: $target_size, width: $d_model}
      scale: $embedding_scale
    layers:
      repeat: $decoder_layers
      attention: &attention
        heads: $decoder_attention_heads
        head_width: $decoder_head_width
        bias: true
        output_bias: true
      cross_attention: *attention
      feed_forward: {width: $decoder_ffn_dim, activation: $activation, bias: true}
  head: {size: $target_size, bias: $has_logits_bias}
  classifier: $classifier
  labels: $labels

checkpoint:
  prefixes: [model.]
  weights:
    # `shared` stands in for each table that the checkpoint does not hold by itself.
    encoder.embedding.tokens: [encoder.embed_tokens, shared]
    "{stack}.embedding.positions": "{stack}.embed_positions"
    "{stack}.embedding.norm": "{stack}.layernorm_embedding"
    "{stack}.layers.{i}.attention.query": "{stack}.layers.{i}.self_attn.q_proj"
    "{stack}.layers.{i}.attention.key": "{stack}.layers.{i}.self_attn.k_proj"
    "{stack}.layers.{i}.attention.value": "{stack}.layers.{i}.self_attn.v_proj"
    "{stack}.layers.{i}.attention.output": "{stack}.layers.{i}.self_attn.out_proj"
    "{stack}.layers.{i}.feed_forward.input": "{stack}.layers.{i}.fc1"
    "{stack}.layers.{i}.feed_forward.output": "{stack}.layers.{i}.fc2"
    "{stack}.norm": "{stack}.layer_norm"
    decoder.embedding.tokens:
      {when: $shares_embeddings, then: [decoder.embed_tokens, shared], else: decoder.embed_tokens}
    decoder.layers.{i}.cross_attention.query: decoder.layers.{i}.encoder_attn.q_proj
    decoder.layers.{i}.cross_attention.key: decoder.layers.{i}.encoder_attn.k_proj
    decoder.layers.{i}.cross_attention.value: decoder.layers.{i}.encoder_attn.v_proj
    decoder.layers.{i}.cross_attention.output: decoder.layers.{i}.encoder_attn.out_proj
    head: {when: $shares_head, then: [lm_head, shared], else: lm_head}
    head.bias: final_logits_bias
    classifier.layers.0: $classifier_weights_0
    classifier.layers.1: $classifier_weights_1
  ties:
    decoder.embedding.tokens: {to: encoder.embedding.tokens, when: $shares_embeddings}
    head: {to: decoder.embedding.tokens, when: $tie_word_embeddings}
  # Buffers that old checkpoints saved.
  ignore: ["*coder.version", "*.embed_positions.weights", "*.embed_positions._float_tensor"]
