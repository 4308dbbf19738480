"""Other engines behind the few CTranslate2 calls that the workloads make.

Each module has the model class, and `prepare(model, compute_type)`, which gives the file to load.
"""

from __future__ import annotations

from dataclasses import dataclass

MODULES = {
    "llama.cpp": "benchmarks.peers.llamacpp",
    "ik_llama.cpp": "benchmarks.peers.ik_llama",
    "openvino": "benchmarks.peers.openvino_pipeline",
    "onnxruntime": "benchmarks.peers.onnx_session",
}


@dataclass(frozen=True)
class Generated:
    sequences_ids: list[list[int]]
