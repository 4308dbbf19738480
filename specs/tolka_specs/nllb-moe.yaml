extends: m2m_100
class: tolka_models.families.nllb_moe:NllbMoe

defaults:
  num_experts: 128
  encoder_sparse_step: 4
  decoder_sparse_step: 4
  moe_token_dropout: 0.2

requires:
  activation_function: [relu]
  # The others are random, or make a token's result depend on the rest of its batch.
  second_expert_policy: [all]
  moe_eval_capacity_token_fraction: [1]

spec:
  encoder:
    layers:
      feed_forward:
        experts: {when: "$encoder_sparse[i]", then: {count: $num_experts, active: 2}}
  decoder:
    layers:
      feed_forward:
        experts: {when: "$decoder_sparse[i]", then: {count: $num_experts, active: 2}}

checkpoint:
  weights:
    "{stack}.layers.{i}.feed_forward.input_norm": "{stack}.layers.{i}.ff_layer_norm"
    "{stack}.layers.{i}.feed_forward.input": "{stack}.layers.{i}.ffn.fc1"
    "{stack}.layers.{i}.feed_forward.output": "{stack}.layers.{i}.ffn.fc2"
    "{stack}.layers.{i}.feed_forward.router": "{stack}.layers.{i}.ffn.router.classifier"
    "{stack}.layers.{i}.feed_forward.gate": "{stack}.layers.{i}.ffn.experts.gate"
    "{stack}.layers.{i}.feed_forward.experts.{e}.input": "{stack}.layers.{i}.ffn.experts.expert_{e}.fc1"
    "{stack}.layers.{i}.feed_forward.experts.{e}.output": "{stack}.layers.{i}.ffn.experts.expert_{e}.fc2"
    decoder.layers.{i}.cross_attention.input_norm: decoder.layers.{i}.cross_attention_layer_norm
    decoder.layers.{i}.cross_attention.query: decoder.layers.{i}.cross_attention.q_proj
    decoder.layers.{i}.cross_attention.key: decoder.layers.{i}.cross_attention.k_proj
    decoder.layers.{i}.cross_attention.value: decoder.layers.{i}.cross_attention.v_proj
    decoder.layers.{i}.cross_attention.output: decoder.layers.{i}.cross_attention.out_proj
