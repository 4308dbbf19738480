extends: llama
class: tolka_models.families.lfm2:Lfm2

spellings:
  intermediate_size: [block_ff_dim, intermediate_size]
  tie_word_embeddings: [tie_embedding, tie_word_embeddings]

defaults:
  vocab_size: 65536
  hidden_size: 2560
  intermediate_size: 12288
  num_key_value_heads: 8
  max_position_embeddings: 128000
  norm_eps: 1.0e-5
  rope_theta: 1000000
  tie_word_embeddings: true
  conv_bias: false
  conv_L_cache: 3
  block_auto_adjust_ff_dim: true
  block_ffn_dim_multiplier: 1
  block_multiple_of: 256
  full_attn_idxs: null
  layer_types: null

parts:
  norm: {kind: rms, epsilon: $norm_eps}

spec:
  decoder:
    layers: []
    block_layers:
      repeat: $num_hidden_layers
      blocks:
        - when: $attends[i]
          then:
            type: Attention
            heads: $num_attention_heads
            kv_heads: $num_key_value_heads
            head_width: $head_dim
            rotary: $rotaries[i]
            query_norm: $norm
            key_norm: $norm
            norms: {input: $norm}
          else: {type: ShortConvolution, taps: $conv_L_cache, bias: $conv_bias, norms: {input: $norm}}
        - {type: FeedForward, width: $intermediate_size, activation: silu, gated: true, norms: {input: $norm}}

checkpoint:
  weights:
    decoder.layers.{i}.attention.input_norm: layers.{i}.operator_norm
    decoder.layers.{i}.attention.query_norm: layers.{i}.self_attn.q_layernorm
    decoder.layers.{i}.attention.key_norm: layers.{i}.self_attn.k_layernorm
    decoder.layers.{i}.attention.output: layers.{i}.self_attn.out_proj
    decoder.layers.{i}.convolution.input_norm: layers.{i}.other_norm
    decoder.layers.{i}.convolution.input: layers.{i}.conv.in_proj
    decoder.layers.{i}.convolution.filter: layers.{i}.conv.conv
    decoder.layers.{i}.convolution.output: layers.{i}.conv.out_proj
    decoder.layers.{i}.feed_forward.input_norm: layers.{i}.ffn_norm
    decoder.layers.{i}.feed_forward.input: layers.{i}.feed_forward.w1
    decoder.layers.{i}.feed_forward.gate: layers.{i}.feed_forward.w3
    decoder.layers.{i}.feed_forward.output: layers.{i}.feed_forward.w2
    decoder.norm: embedding_norm
