# Decoders in the manner of GPT: layer norms, biases, and no gate.
extends: _decoder

defaults:
  layer_norm_epsilon: 1.0e-5

parts:
  norm: {kind: layer, epsilon: $layer_norm_epsilon, bias: true}
  bias: true

spec:
  decoder:
    layers:
      attention: {bias: $bias, output_bias: $bias}
      feed_forward: {bias: $bias}

checkpoint:
  prefixes: [transformer.]
  # Masks and frequencies, which old checkpoints saved.
  ignore:
    - "*.attn.bias"
    - "*.attention.bias"
    - "*.masked_bias"
    - "*.causal_mask"
    - "*.inv_freq"
