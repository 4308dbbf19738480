# A Llama with mixtures of experts.
extends: llama

spellings:
  num_experts: [num_experts, num_local_experts]

defaults:
  sliding_window: null

checkpoint:
  weights:
    decoder.layers.{i}.feed_forward.router:
      - layers.{i}.block_sparse_moe.gate
      - layers.{i}.mlp.gate
    decoder.layers.{i}.feed_forward.experts.{e}.input:
      - layers.{i}.block_sparse_moe.experts.{e}.w1
      - layers.{i}.mlp.experts.{e}.gate_proj
    decoder.layers.{i}.feed_forward.experts.{e}.gate:
      - layers.{i}.block_sparse_moe.experts.{e}.w3
      - layers.{i}.mlp.experts.{e}.up_proj
    # Transformers 5 can also save all of a layer's experts in two tensors.
    decoder.layers.{i}.feed_forward.experts.{e}.{input,gate}: layers.{i}.mlp.experts.gate_up_proj
    decoder.layers.{i}.feed_forward.experts.{e}.output:
      - layers.{i}.block_sparse_moe.experts.{e}.w2
      - layers.{i}.mlp.experts.{e}.down_proj
      - layers.{i}.mlp.experts.down_proj
