extends: _fairseq

spec:
  encoder:
    norm: &norm {kind: layer, epsilon: 1.0e-5, bias: true}
    layers:
      attention: &block
        norms: {input: *norm}
      feed_forward: *block
  decoder:
    norm: *norm
    layers: {attention: *block, cross_attention: *block, feed_forward: *block}

checkpoint:
  weights:
    "{stack}.layers.{i}.attention.input_norm": "{stack}.layers.{i}.self_attn_layer_norm"
    "{stack}.layers.{i}.feed_forward.input_norm": "{stack}.layers.{i}.final_layer_norm"
    decoder.layers.{i}.cross_attention.input_norm: decoder.layers.{i}.encoder_attn_layer_norm
