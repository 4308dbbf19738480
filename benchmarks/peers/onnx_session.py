"""ONNX Runtime, on the export that the Xenova account publishes under the model's name."""

from __future__ import annotations

from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from benchmarks.models import Model

_FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}


def prepare(model: Model, compute_type: str) -> Path:
    from huggingface_hub import hf_hub_download

    name = Path(model.checkpoint.files.label).name
    return Path(hf_hub_download(f"Xenova/{name}", _FILES[compute_type]))


class Encoder:
    def __init__(self, path: str, *, intra_threads: int, **_: Any) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = intra_threads
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def forward_batch(self, batch: list[list[int]]) -> SimpleNamespace:
        ids, mask = np.zeros((2, len(batch), max(map(len, batch))), np.int64)
        for row, sequence in enumerate(batch):
            ids[row, : len(sequence)], mask[row, : len(sequence)] = sequence, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return SimpleNamespace(last_hidden_state=self._session.run(None, inputs)[0])
