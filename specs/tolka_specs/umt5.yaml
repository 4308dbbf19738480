extends: t5

defaults: {feed_forward_proj: gated-gelu}

spec:
  encoder: &stack
    layers:
      attention:
        positions: {shared: false}
  decoder: *stack
