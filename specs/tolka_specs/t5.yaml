class: tolka_models.families.t5:T5

defaults:
  feed_forward_proj: relu
  layer_norm_epsilon: 1.0e-6
  relative_attention_num_buckets: 32
  relative_attention_max_distance: 128
  tie_word_embeddings: true
  pad_token_id: 0
  eos_token_id: 1

requires:
  # Transformers would apply it to both stacks.
  is_causal: [null]

tokens: {bos: $pad_token_id, eos: $eos_token_id, unk: 2, decoder_start: $decoder_start_token_id}

spec:
  encoder:
    width: $d_model
    embedding: &embedding
      tokens: {size: $vocab_size, width: $d_model}
    norm: &norm {kind: rms, epsilon: $layer_norm_epsilon}
    layers:
      repeat: $num_layers
      attention: &attention
        heads: $num_heads
        head_width: $d_kv
        scale: 1
        norms: {input: *norm}
        positions:
          type: BucketBias
          buckets: $relative_attention_num_buckets
          max_distance: $relative_attention_max_distance
          shared: true
      feed_forward: &feed_forward
        width: $d_ff
        activation: $activation
        gated: $gated
        norms: {input: *norm}
  decoder:
    width: $d_model
    embedding: *embedding
    norm: *norm
    layers:
      repeat: $num_decoder_layers
      attention: *attention
      cross_attention: {<<: *attention, positions: null}
      feed_forward: *feed_forward
  head: {size: $vocab_size, input_scale: $output_scale}

checkpoint:
  weights:
    # `shared` stands in for each table that the checkpoint does not hold by itself.
    encoder.embedding.tokens: [encoder.embed_tokens, shared]
    encoder.layers.{i}.attention.input_norm: encoder.block.{i}.layer.0.layer_norm
    encoder.layers.{i}.attention.query: encoder.block.{i}.layer.0.SelfAttention.q
    encoder.layers.{i}.attention.key: encoder.block.{i}.layer.0.SelfAttention.k
    encoder.layers.{i}.attention.value: encoder.block.{i}.layer.0.SelfAttention.v
    encoder.layers.{i}.attention.output: encoder.block.{i}.layer.0.SelfAttention.o
    encoder.layers.{i}.attention.position_bias:
      encoder.block.{i}.layer.0.SelfAttention.relative_attention_bias
    encoder.layers.{i}.feed_forward.input_norm: encoder.block.{i}.layer.1.layer_norm
    encoder.layers.{i}.feed_forward.input:
      - encoder.block.{i}.layer.1.DenseReluDense.wi
      - encoder.block.{i}.layer.1.DenseReluDense.wi_0
    encoder.layers.{i}.feed_forward.gate: encoder.block.{i}.layer.1.DenseReluDense.wi_1
    encoder.layers.{i}.feed_forward.output: encoder.block.{i}.layer.1.DenseReluDense.wo
    encoder.norm: encoder.final_layer_norm
    decoder.embedding.tokens: {when: $has_decoder, then: [decoder.embed_tokens, shared]}
    decoder.layers.{i}.attention.input_norm: decoder.block.{i}.layer.0.layer_norm
    decoder.layers.{i}.attention.query: decoder.block.{i}.layer.0.SelfAttention.q
    decoder.layers.{i}.attention.key: decoder.block.{i}.layer.0.SelfAttention.k
    decoder.layers.{i}.attention.value: decoder.block.{i}.layer.0.SelfAttention.v
    decoder.layers.{i}.attention.output: decoder.block.{i}.layer.0.SelfAttention.o
    decoder.layers.{i}.attention.position_bias:
      decoder.block.{i}.layer.0.SelfAttention.relative_attention_bias
    decoder.layers.{i}.cross_attention.input_norm: decoder.block.{i}.layer.1.layer_norm
    decoder.layers.{i}.cross_attention.query: decoder.block.{i}.layer.1.EncDecAttention.q
    decoder.layers.{i}.cross_attention.key: decoder.block.{i}.layer.1.EncDecAttention.k
    decoder.layers.{i}.cross_attention.value: decoder.block.{i}.layer.1.EncDecAttention.v
    decoder.layers.{i}.cross_attention.output: decoder.block.{i}.layer.1.EncDecAttention.o
    decoder.layers.{i}.feed_forward.input_norm: decoder.block.{i}.layer.2.layer_norm
    decoder.layers.{i}.feed_forward.input:
      - decoder.block.{i}.layer.2.DenseReluDense.wi
      - decoder.block.{i}.layer.2.DenseReluDense.wi_0
    decoder.layers.{i}.feed_forward.gate: decoder.block.{i}.layer.2.DenseReluDense.wi_1
    decoder.layers.{i}.feed_forward.output: decoder.block.{i}.layer.2.DenseReluDense.wo
    decoder.norm: decoder.final_layer_norm
    head: {when: $ties_head, then: [lm_head, shared], else: lm_head}
  ties:
    decoder.embedding.tokens: {to: encoder.embedding.tokens, when: $has_decoder}
    head: {to: encoder.embedding.tokens, when: $ties_head}
  # The first T5 checkpoints carry this table, which their cross-attention never used.
  ignore: [decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight]
