extends: _fairseq

requires:
  normalize_before: [false]

spec:
  encoder:
    layers:
      attention: &block
        norms: {residual: {kind: layer, epsilon: 1.0e-5, bias: true}}
      feed_forward: *block
  decoder:
    layers: {attention: *block, cross_attention: *block, feed_forward: *block}

checkpoint:
  weights:
    "{stack}.layers.{i}.attention.residual_norm": "{stack}.layers.{i}.self_attn_layer_norm"
    "{stack}.layers.{i}.feed_forward.residual_norm": "{stack}.layers.{i}.final_layer_norm"
    decoder.layers.{i}.cross_attention.residual_norm: decoder.layers.{i}.encoder_attn_layer_norm
