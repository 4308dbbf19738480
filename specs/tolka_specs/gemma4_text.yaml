extends: gemma3_text
class: tolka_models.families.gemma4:Gemma4

defaults:
  vocab_size: 262144
  num_hidden_layers: 30
  sliding_window: 512
  global_head_dim: 512
  num_global_key_value_heads: null
  per_layer_config: null
  attention_k_eq_v: false
  num_kv_shared_layers: 0
  use_double_wide_mlp: false
  vocab_size_per_layer_input: 262144
  hidden_size_per_layer_input: 256
  enable_moe_block: false
  rope_parameters:
    sliding_attention: {rope_theta: 10000}
    full_attention: {rope_type: proportional, partial_rotary_factor: 0.25, rope_theta: 1000000}

requires:
  sliding_window_pattern: [6]
  rope_scaling: [null]
  # Image tokens may see one another, and text stays causal.
  use_bidirectional_attention: [false, null, vision]

parts:
  norm: {gain_offset: 0}

spec:
  decoder:
    layer_inputs:
      when: $hidden_size_per_layer_input
      then: {size: $vocab_size_per_layer_input, width: $hidden_size_per_layer_input}
    layers:
      attention:
        kv_heads: $kv_heads[i]
        head_width: $head_widths[i]
        scale: 1
        value_norm: {kind: rms, epsilon: $rms_norm_eps, gain: false}
        source: $sources[i]
        keys_are_values: $keys_are_values[i]
      feed_forward:
        width: $inner_widths[i]
        mixture:
          when: $enable_moe_block
          then:
            width: $moe_intermediate_size
            activation: $activation
            gated: true
            experts: {count: $num_experts, active: $top_k_experts}

checkpoint:
  suffixes: {router.scale: router.norm.weight}
  weights:
    decoder.layer_inputs.tokens: embed_tokens_per_layer
    decoder.layer_inputs.projection: per_layer_model_projection
    decoder.layer_inputs.norm: per_layer_projection_norm
    decoder.layers.{i}.layer_input.gate: layers.{i}.per_layer_input_gate
    decoder.layers.{i}.layer_input.output: layers.{i}.per_layer_projection
    decoder.layers.{i}.layer_input.output_norm: layers.{i}.post_per_layer_input_norm
    decoder.layers.{i}.feed_forward.dense_output_norm: layers.{i}.post_feedforward_layernorm_1
    decoder.layers.{i}.feed_forward.router_norm: layers.{i}.router.norm
    decoder.layers.{i}.feed_forward.router: layers.{i}.router.proj
    decoder.layers.{i}.feed_forward.experts_input_norm: layers.{i}.pre_feedforward_layernorm_2
    decoder.layers.{i}.feed_forward.experts.{e}.{input,gate}: layers.{i}.experts.gate_up_proj
    decoder.layers.{i}.feed_forward.experts.{e}.output: layers.{i}.experts.down_proj
    decoder.layers.{i}.feed_forward.experts.{e}.scale: layers.{i}.router.per_expert_scale
    decoder.layers.{i}.feed_forward.experts_output_norm: layers.{i}.post_feedforward_layernorm_2
    decoder.layers.{i}.scale: layers.{i}.layer_scalar
  ignore: [vision_tower.*, audio_tower.*, embed_vision.*, embed_audio.*, vision_embedder.*]
