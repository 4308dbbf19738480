class: tolka_models.families.modernbert:ModernBert

defaults:
  hidden_activation: gelu
  norm_eps: 1.0e-5
  norm_bias: false
  attention_bias: false
  mlp_bias: false
  local_attention: 128
  global_attn_every_n_layers: 3
  global_rope_theta: 160000.0
  local_rope_theta: 10000.0
  classifier_pooling: cls
  classifier_activation: gelu
  classifier_bias: false

requires:
  classifier_pooling: [cls, mean]
  is_causal: [false]

spec:
  encoder:
    width: $hidden_size
    embedding:
      tokens: {size: $vocab_size, width: $hidden_size}
      norm: $norm
    norm: $norm
    layers:
      repeat: $num_hidden_layers
      attention:
        heads: $num_attention_heads
        head_width: $head_width
        bias: $attention_bias
        output_bias: $attention_bias
        window: $windows[i]
        rotary: $rotaries[i]
        norms:
          input: $attention_norms[i]
      feed_forward:
        width: $intermediate_size
        activation: $activation
        gated: true
        bias: $mlp_bias
        norms: {input: $norm}
  classifier: $classifier
  labels: $labels

checkpoint:
  prefixes: [model.]
  weights:
    encoder.embedding.tokens: embeddings.tok_embeddings
    encoder.embedding.norm: embeddings.norm
    encoder.layers.{i}.attention.input_norm: layers.{i}.attn_norm
    encoder.layers.{i}.attention.{query,key,value}: layers.{i}.attn.Wqkv
    encoder.layers.{i}.attention.output: layers.{i}.attn.Wo
    encoder.layers.{i}.feed_forward.input_norm: layers.{i}.mlp_norm
    encoder.layers.{i}.feed_forward.{input,gate}: layers.{i}.mlp.Wi
    encoder.layers.{i}.feed_forward.output: layers.{i}.mlp.Wo
    encoder.norm: final_norm
    classifier.layers.0: $classifier_weights_0
    classifier.layers.1: $classifier_weights_1
    classifier.layers.2: $classifier_weights_2
  # The heads for pre-training, which Tolka does not run.
  ignore: [head.*, decoder.*]
