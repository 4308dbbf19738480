class: tolka_speech._families:WhisperFamily

defaults:
  activation_function: gelu
  num_mel_bins: 80
  max_source_positions: 1500
  max_target_positions: 448
  scale_embedding: false
  tie_word_embeddings: true

requires:
  scale_embedding: [false]

spec:
  audio:
    channels: $num_mel_bins
    width: $d_model
    convolutions:
      - &convolution {width: $d_model, kernel: 3, pad_before: 1, pad_after: 1, activation: gelu}
      - {<<: *convolution, stride: 2}
    position_count: $max_source_positions
    norm: &norm {kind: layer, epsilon: 1.0e-5, bias: true}
    layers:
      repeat: $encoder_layers
      type: Layer
      attention: &encoder_attention
        heads: $encoder_attention_heads
        kv_heads: $encoder_attention_heads
        head_width: $encoder_head_width
        bias: true
        output_bias: true
        norms: {input: *norm}
      feed_forward: &feed_forward
        width: $encoder_ffn_dim
        activation: $activation
        bias: true
        norms: {input: *norm}
  decoder:
    width: $d_model
    embedding:
      tokens: {size: $vocab_size, width: $d_model}
      positions: {type: LearnedPositions, count: $max_target_positions}
    norm: *norm
    layers:
      repeat: $decoder_layers
      attention: &attention
        <<: *encoder_attention
        heads: $decoder_attention_heads
        kv_heads: $decoder_attention_heads
        head_width: $decoder_head_width
      cross_attention: *attention
      feed_forward: {<<: *feed_forward, width: $decoder_ffn_dim}
  head: {size: $vocab_size}

checkpoint:
  prefixes: [model.]
  weights:
    audio.convolutions.0: encoder.conv1
    audio.convolutions.1: encoder.conv2
    audio.positions: encoder.embed_positions
    audio.layers.{i}.attention.input_norm: encoder.layers.{i}.self_attn_layer_norm
    audio.layers.{i}.attention.query: encoder.layers.{i}.self_attn.q_proj
    audio.layers.{i}.attention.key: encoder.layers.{i}.self_attn.k_proj
    audio.layers.{i}.attention.value: encoder.layers.{i}.self_attn.v_proj
    audio.layers.{i}.attention.output: encoder.layers.{i}.self_attn.out_proj
    audio.layers.{i}.feed_forward.input_norm: encoder.layers.{i}.final_layer_norm
    audio.layers.{i}.feed_forward.input: encoder.layers.{i}.fc1
    audio.layers.{i}.feed_forward.output: encoder.layers.{i}.fc2
    audio.norm: encoder.layer_norm
    decoder.embedding.tokens: decoder.embed_tokens
    decoder.embedding.positions: decoder.embed_positions
    decoder.layers.{i}.attention.input_norm: decoder.layers.{i}.self_attn_layer_norm
    decoder.layers.{i}.attention.query: decoder.layers.{i}.self_attn.q_proj
    decoder.layers.{i}.attention.key: decoder.layers.{i}.self_attn.k_proj
    decoder.layers.{i}.attention.value: decoder.layers.{i}.self_attn.v_proj
    decoder.layers.{i}.attention.output: decoder.layers.{i}.self_attn.out_proj
    decoder.layers.{i}.cross_attention.input_norm: decoder.layers.{i}.encoder_attn_layer_norm
    decoder.layers.{i}.cross_attention.query: decoder.layers.{i}.encoder_attn.q_proj
    decoder.layers.{i}.cross_attention.key: decoder.layers.{i}.encoder_attn.k_proj
    decoder.layers.{i}.cross_attention.value: decoder.layers.{i}.encoder_attn.v_proj
    decoder.layers.{i}.cross_attention.output: decoder.layers.{i}.encoder_attn.out_proj
    decoder.layers.{i}.feed_forward.input_norm: decoder.layers.{i}.final_layer_norm
    decoder.layers.{i}.feed_forward.input: decoder.layers.{i}.fc1
    decoder.layers.{i}.feed_forward.output: decoder.layers.{i}.fc2
    decoder.norm: decoder.layer_norm
    head: proj_out
  ties:
    head: {to: decoder.embedding.tokens, when: $tie_word_embeddings}
