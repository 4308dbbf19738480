"""Transformers' own results, as a check that does not rest on Tolka's reading of a model."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from tolka.checkpoint import Checkpoint
from tolka_converters.native.layout import is_native
from tolka_converters.quantization.rounding import Floats
from tolka_converters.verification.samples import Sample


def can_ask_transformers(source: Checkpoint) -> bool:
    files = source.files
    is_theirs = (
        "model_type" in source.config and not is_native(files) and not files.has("model.bin")
    )
    is_float_text = source.spec.audio is None and "float" in source.saved_type
    is_installed = find_spec("transformers") and find_spec("torch")
    return bool(is_theirs and is_float_text and files.folder and is_installed)


def transformers_outputs(source: Checkpoint, samples: Sequence[Sample]) -> list[Floats]:
    import torch
    import transformers

    spec = source.spec
    kind: Any = transformers.AutoModel
    if spec.head:
        kind = getattr(transformers, f"AutoModelFor{'Seq2Seq' if spec.encoder else 'Causal'}LM")
    # Only eager attention has soft caps.
    capped = spec.decoder and any(layer.attention.softcap for layer in spec.decoder.layers)
    model = kind.from_pretrained(
        source.files.folder,
        trust_remote_code=False,
        attn_implementation="eager" if capped else None,
    )
    model = model.float().eval()
    if spec.encoder and not spec.decoder and model.config.is_encoder_decoder:
        model = model.get_encoder()
    outputs = []
    for sample in samples:
        inputs = {"input_ids": torch.tensor([sample.source or sample.target])}
        if sample.source and sample.target:
            inputs["decoder_input_ids"] = torch.tensor([sample.target])
        with torch.no_grad():
            result = model(**inputs)
        outputs.append((result.logits if spec.head else result.last_hidden_state)[0].numpy())
    return outputs
