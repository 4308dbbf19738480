extends: _experts
class: tolka_models.families.qwen3_next:Qwen3Next

defaults:
  vocab_size: 151936
  hidden_size: 2048
  intermediate_size: 5632
  num_hidden_layers: 48
  num_attention_heads: 16
  num_key_value_heads: 2
  head_dim: 256
  partial_rotary_factor: 0.25
  max_position_embeddings: 32768
  layer_types: null
  full_attention_interval: 4
  linear_conv_kernel_dim: 4
  linear_key_head_dim: 128
  linear_value_head_dim: 128
  linear_num_key_heads: 16
  linear_num_value_heads: 32
  num_experts: 512
  num_experts_per_tok: 10
  moe_intermediate_size: 512
  shared_expert_intermediate_size: 512
  norm_topk_prob: true
  decoder_sparse_step: 1
  mlp_only_layers: null
  bos_token_id: null
  eos_token_id: null

requires:
  hidden_act: [silu, swish]

parts:
  norm: {gain_offset: 1}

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
            bias: $attention_bias
            output_bias: $attention_bias
            rotary: $rotaries[i]
            query_norm: $norm
            key_norm: $norm
            norms: {input: $norm}
          else:
            type: GatedDeltaNet
            heads: $linear_num_value_heads
            key_heads: $linear_num_key_heads
            key_width: $linear_key_head_dim
            value_width: $linear_value_head_dim
            taps: $linear_conv_kernel_dim
            head_norm: {kind: rms, epsilon: $rms_norm_eps}
            norms: {input: $norm}
        - when: $sparse[i]
          then:
            type: MixtureWithSharedExpert
            routed:
              width: $moe_intermediate_size
              activation: silu
              gated: true
              experts: {count: $num_experts, active: $num_experts_per_tok, renormalize: $norm_topk_prob}
            shared: {width: $shared_expert_intermediate_size, activation: silu, gated: true}
            norms: {input: $norm}
          else: {type: FeedForward, width: $intermediate_size, activation: silu, gated: true, norms: {input: $norm}}

checkpoint:
  weights:
    decoder.layers.{i}.attention.query: null
    decoder.layers.{i}.attention.{query,gate}:
      from: layers.{i}.self_attn.q_proj
      groups: $num_attention_heads
    decoder.layers.{i}.delta_net.input_norm: layers.{i}.other_norm
    decoder.layers.{i}.delta_net.{query,key,value,gate}:
      from: layers.{i}.linear_attn.in_proj_qkvz
      shares: $qkvz_shares
      groups: $linear_num_key_heads
    decoder.layers.{i}.delta_net.{strength,step}:
      from: layers.{i}.linear_attn.in_proj_ba
      groups: $linear_num_key_heads
    decoder.layers.{i}.delta_net.filter: layers.{i}.linear_attn.conv1d
    decoder.layers.{i}.delta_net.log_rate: layers.{i}.linear_attn.A_log
    decoder.layers.{i}.delta_net.step_bias: layers.{i}.linear_attn.dt_bias
    decoder.layers.{i}.delta_net.head_norm: layers.{i}.linear_attn.norm
    decoder.layers.{i}.delta_net.output: layers.{i}.linear_attn.out_proj
    decoder.layers.{i}.feed_forward.shared.router: layers.{i}.mlp.shared_expert_gate
    decoder.layers.{i}.feed_forward.shared.input: layers.{i}.mlp.shared_expert.gate_proj
    decoder.layers.{i}.feed_forward.shared.gate: layers.{i}.mlp.shared_expert.up_proj
    decoder.layers.{i}.feed_forward.shared.output: layers.{i}.mlp.shared_expert.down_proj
  # The layer that predicts a second token is only for training and drafts.
  ignore: [mtp.*]
