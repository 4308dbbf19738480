class: tolka_speech._families:Wav2Vec2BertFamily

defaults:
  adapter_act: relu
  adapter_kernel_size: 3
  adapter_stride: 2
  add_adapter: false
  conv_depthwise_kernel_size: 31
  feature_projection_input_dim: 160
  hidden_act: swish
  layer_norm_eps: 1.0e-5
  left_max_position_embeddings: 64
  num_adapter_layers: 1
  position_embeddings_type: relative_key
  right_max_position_embeddings: 8

requires:
  position_embeddings_type: [relative_key, null]
  use_intermediate_ffn_before_adapter: [false]

spec:
  audio:
    channels: $feature_projection_input_dim
    width: $hidden_size
    projection_norm: &norm {kind: layer, epsilon: $layer_norm_eps, bias: true}
    layers:
      repeat: $num_hidden_layers
      type: ConformerLayer
      attention: &attention
        heads: $num_attention_heads
        kv_heads: $num_attention_heads
        head_width: $head_width
        bias: true
        output_bias: true
        norms: {input: *norm}
        positions: $positions
      feed_forward: &feed_forward
        width: $intermediate_size
        activation: $activation
        bias: true
        norms: {input: *norm}
      kernel: $conv_depthwise_kernel_size
      activation: $activation
      norm: *norm
    adapters:
      repeat: $adapter_count
      convolution:
        width: $gated_width
        kernel: $adapter_kernel_size
        stride: $adapter_stride
        pad_before: $adapter_padding
        pad_after: $adapter_padding
      attention: {<<: *attention, norms: {}, positions: null}
      feed_forward: {<<: *feed_forward, activation: $adapter_activation}
      norm: *norm
  head: $head

checkpoint:
  prefixes: [wav2vec2_bert.]
  weights:
    audio.projection_norm: feature_projection.layer_norm
    audio.projection: feature_projection.projection
    audio.layers.{i}.first_feed_forward.input_norm: encoder.layers.{i}.ffn1_layer_norm
    audio.layers.{i}.first_feed_forward.input: encoder.layers.{i}.ffn1.intermediate_dense
    audio.layers.{i}.first_feed_forward.output: encoder.layers.{i}.ffn1.output_dense
    audio.layers.{i}.attention.input_norm: encoder.layers.{i}.self_attn_layer_norm
    audio.layers.{i}.attention.query: encoder.layers.{i}.self_attn.linear_q
    audio.layers.{i}.attention.key: encoder.layers.{i}.self_attn.linear_k
    audio.layers.{i}.attention.value: encoder.layers.{i}.self_attn.linear_v
    audio.layers.{i}.attention.output: encoder.layers.{i}.self_attn.linear_out
    audio.layers.{i}.attention.relative_keys: encoder.layers.{i}.self_attn.distance_embedding
    audio.layers.{i}.convolution.input_norm: encoder.layers.{i}.conv_module.layer_norm
    audio.layers.{i}.convolution.input: encoder.layers.{i}.conv_module.pointwise_conv1
    audio.layers.{i}.convolution.depthwise: encoder.layers.{i}.conv_module.depthwise_conv
    audio.layers.{i}.convolution.norm: encoder.layers.{i}.conv_module.depthwise_layer_norm
    audio.layers.{i}.convolution.output: encoder.layers.{i}.conv_module.pointwise_conv2
    audio.layers.{i}.feed_forward.input_norm: encoder.layers.{i}.ffn2_layer_norm
    audio.layers.{i}.feed_forward.input: encoder.layers.{i}.ffn2.intermediate_dense
    audio.layers.{i}.feed_forward.output: encoder.layers.{i}.ffn2.output_dense
    audio.layers.{i}.norm: encoder.layers.{i}.final_layer_norm
    audio.adapters.{i}.residual.input_norm: adapter.layers.{i}.residual_layer_norm
    audio.adapters.{i}.residual.convolution: adapter.layers.{i}.residual_conv
    audio.adapters.{i}.attention.input_norm: adapter.layers.{i}.self_attn_layer_norm
    audio.adapters.{i}.attention.convolution: adapter.layers.{i}.self_attn_conv
    audio.adapters.{i}.attention.query: adapter.layers.{i}.self_attn.linear_q
    audio.adapters.{i}.attention.key: adapter.layers.{i}.self_attn.linear_k
    audio.adapters.{i}.attention.value: adapter.layers.{i}.self_attn.linear_v
    audio.adapters.{i}.attention.output: adapter.layers.{i}.self_attn.linear_out
    audio.adapters.{i}.feed_forward.input_norm: adapter.layers.{i}.ffn_layer_norm
    audio.adapters.{i}.feed_forward.input: adapter.layers.{i}.ffn.intermediate_dense
    audio.adapters.{i}.feed_forward.output: adapter.layers.{i}.ffn.output_dense
    head: lm_head
  ignore: [masked_spec_embed]
