"""A Llama model as a GGUF file, which llama.cpp and OpenVINO GenAI both read."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from benchmarks.models import Model

_TYPES = {"float32": "F32", "int8": "Q8_0", "int4": "Q4_0"}
_NAMES = {
    "decoder.embedding.tokens": "token_embd",
    "decoder.norm": "output_norm",
    "head": "output",
    "decoder.layers": "blk",
    "attention.input_norm": "attn_norm",
    "attention.query": "attn_q",
    "attention.key": "attn_k",
    "attention.value": "attn_v",
    "attention.output": "attn_output",
    "feed_forward.input_norm": "ffn_norm",
    "feed_forward.input": "ffn_gate",
    "feed_forward.gate": "ffn_up",
    "feed_forward.output": "ffn_down",
}


def prepare(model: Model, compute_type: str) -> Path:
    import gguf

    kind = _TYPES[compute_type]
    path = model.converted.with_name(f"{model.converted.name}.{kind}.gguf")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        writer = gguf.GGUFWriter(partial := path.with_suffix(".partial"), "llama")
        writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
        _add_settings(writer, model)
        _add_tensors(writer, model, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.rename(path)
    return path


def vocabulary_of(path: str) -> dict[str, int]:
    tokens = json.loads(Path(path).with_suffix(".json").read_bytes())
    return {token: index for index, token in enumerate(tokens)}


def _add_settings(writer: Any, model: Model) -> None:
    checkpoint = model.checkpoint
    stack, vocabulary = checkpoint.spec.decoder, checkpoint.vocabulary
    if checkpoint.family.name != "llama" or not stack or not stack.norm:
        raise ValueError("llama.cpp and OpenVINO are compared on Llama models only")
    layer = stack.layers[0]
    assert layer.attention.rotary
    writer.add_name(checkpoint.files.label)
    writer.add_block_count(len(stack.layers))
    writer.add_context_length(checkpoint.config["max_position_embeddings"])
    writer.add_embedding_length(stack.width)
    writer.add_feed_forward_length(layer.feed_forward.width)
    writer.add_head_count(layer.attention.heads)
    writer.add_head_count_kv(layer.attention.kv_heads)
    writer.add_key_length(layer.attention.head_width)
    writer.add_value_length(layer.attention.head_width)
    writer.add_vocab_size(len(vocabulary))
    writer.add_quantization_version(2)
    writer.add_layer_norm_rms_eps(stack.norm.epsilon)
    writer.add_rope_freq_base(layer.attention.rotary.base)
    writer.add_rope_dimension_count(layer.attention.head_width)
    tokenizer = checkpoint.files.read_json("tokenizer.json")
    merges, special = tokenizer["model"]["merges"], {t["id"] for t in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(list(vocabulary.tokens))
    writer.add_token_types([3 if i in special else 1 for i in range(len(vocabulary))])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(vocabulary.find(vocabulary.bos))
    writer.add_eos_token_id(vocabulary.find(vocabulary.eos))
    Path(writer.path).with_suffix(".json").write_text(json.dumps(list(vocabulary.tokens)))


def _add_tensors(writer: Any, model: Model, kind: str) -> None:
    import gguf

    assert model.checkpoint.spec.decoder
    head_width = model.checkpoint.spec.decoder.layers[0].attention.head_width
    weights = dict(model.checkpoint.weights.items())
    if weights["head.weight"] is weights["decoder.embedding.tokens.weight"]:
        del weights["head.weight"]
    for canonical, weight in sorted(weights.items()):
        name, values = canonical, weight.array()
        for ours, theirs in _NAMES.items():
            name = name.replace(ours, theirs)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # GGUF rotates neighbouring columns, where Hugging Face rotates a head's two halves.
            halves = values.reshape(-1, 2, head_width // 2, values.shape[1])
            values = np.ascontiguousarray(halves.swapaxes(1, 2)).reshape(values.shape)
        # Like Tolka's int4, the tables stay in 8 bits.
        own = "Q8_0" if kind == "Q4_0" and not name.startswith("blk") else kind
        stored = gguf.GGMLQuantizationType[own if values.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(values, stored), raw_dtype=stored)
