extends: gpt2

defaults:
  hidden_act: gelu_pytorch_tanh
  multi_query: true

requires:
  scale_attn_by_inverse_layer_idx: [false]

checkpoint:
  weights:
    decoder.layers.{i}.attention.{query,key,value}:
      transpose: false
      groups: $num_key_value_heads
      shares: [$queries_per_key, 1, 1]
    decoder.layers.{i}.attention.output: {transpose: false}
    decoder.layers.{i}.feed_forward.input: {transpose: false}
    decoder.layers.{i}.feed_forward.output: {transpose: false}
