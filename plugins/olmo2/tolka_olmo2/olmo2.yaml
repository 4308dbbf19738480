# A Llama that normalises what each block gives, not what it takes, and its queries and keys too.
extends: llama

defaults:
  vocab_size: 50304
  rms_norm_eps: 1.0e-5
  bos_token_id: null
  eos_token_id: 50279

spec:
  decoder:
    layers:
      attention:
        norms: {input: null, output: $norm}
        query_norm: $norm
        key_norm: $norm
        norm_across_heads: true
      feed_forward:
        norms: {input: null, output: $norm}

checkpoint:
  weights:
    decoder.layers.{i}.attention.output_norm: layers.{i}.post_attention_layernorm
    decoder.layers.{i}.feed_forward.input_norm: null
    decoder.layers.{i}.feed_forward.output_norm: layers.{i}.post_feedforward_layernorm
