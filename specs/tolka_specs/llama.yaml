extends: _decoder

defaults:
  vocab_size: 32000
  hidden_size: 4096
  intermediate_size: 11008
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: null
  head_dim: null
  hidden_act: silu
  rms_norm_eps: 1.0e-6
  attention_bias: false
  mlp_bias: false
  max_position_embeddings: 2048
  rope_theta: 10000
  bos_token_id: 1
  eos_token_id: 2

parts:
  norm: {kind: rms, epsilon: $rms_norm_eps}

spec:
  decoder:
    layers:
      attention:
        bias: $attention_bias
        output_bias: $attention_bias
        rotary: $rotaries[i]
      feed_forward:
        gated: true
        bias: $mlp_bias

checkpoint:
  prefixes: [model.]
  weights:
    decoder.embedding.tokens: embed_tokens
    decoder.layers.{i}.attention.input_norm: layers.{i}.input_layernorm
    decoder.layers.{i}.attention.query: layers.{i}.self_attn.q_proj
    decoder.layers.{i}.attention.key: layers.{i}.self_attn.k_proj
    decoder.layers.{i}.attention.value: layers.{i}.self_attn.v_proj
    decoder.layers.{i}.attention.query_norm: layers.{i}.self_attn.q_norm
    decoder.layers.{i}.attention.key_norm: layers.{i}.self_attn.k_norm
    decoder.layers.{i}.attention.output: layers.{i}.self_attn.o_proj
    decoder.layers.{i}.feed_forward.input_norm: layers.{i}.post_attention_layernorm
    decoder.layers.{i}.feed_forward.input: layers.{i}.mlp.gate_proj
    decoder.layers.{i}.feed_forward.gate: layers.{i}.mlp.up_proj
    decoder.layers.{i}.feed_forward.output: layers.{i}.mlp.down_proj
    decoder.norm: norm
  ignore: ["*rotary_emb.inv_freq"]
