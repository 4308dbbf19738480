extends: gptj

checkpoint:
  weights:
    # In the four shards that it was trained in, with values before keys.
    decoder.layers.{i}.attention.{query,value,key}: {from: "h.{i}.attn.qkv_proj", groups: 4}
