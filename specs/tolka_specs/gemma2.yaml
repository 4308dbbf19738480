extends: gemma

spellings:
  hidden_act: hidden_activation

defaults:
  hidden_size: 2304
  intermediate_size: 9216
  num_hidden_layers: 26
  num_attention_heads: 8
  num_key_value_heads: 4
  query_pre_attn_scalar: 256
  attn_logit_softcapping: 50
  final_logit_softcapping: 30
  sliding_window: 4096
  sliding_window_pattern: 2
  layer_types: null

requires:
  sliding_window_pattern: [2]

spec:
  decoder:
    layers:
      attention:
        scale: $score_scale
        softcap: $attention_softcap
        norms: {output: $norm}
      feed_forward:
        norms: {output: $norm}
  head: {softcap: $logit_softcap}

checkpoint:
  weights:
    decoder.layers.{i}.attention.output_norm: layers.{i}.post_attention_layernorm
    decoder.layers.{i}.feed_forward.input_norm: layers.{i}.pre_feedforward_layernorm
    decoder.layers.{i}.feed_forward.output_norm: layers.{i}.post_feedforward_layernorm
