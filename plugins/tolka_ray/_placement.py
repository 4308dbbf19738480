"""What each copy of a model reserves, and how many fit in the cluster."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray

# Small models gain little from more threads, and each further copy costs its memory.
_THREADS = 4
_PLACES = ("model", "tokenizer", "draft_model")


@dataclass(frozen=True)
class Placement:
    model_options: dict[str, Any]
    """With the threads made explicit: left alone, each copy would take all of its node's cores."""
    resources: dict[str, int]
    """For each copy, as Ray's options."""
    copies: int
    """The most that the cluster's nodes can hold now."""


def place(model_options: Mapping[str, Any], *, spare_cpus: int = 0) -> Placement:
    """By default, a copy is small enough to leave `spare_cpus` of the largest node free."""
    if not ray.is_initialized():
        raise RuntimeError("Connect to the cluster first, with ray.init")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    largest = int(max(node.get("CPU", 0) for node in nodes))
    options = dict(model_options)
    for name in ("inter_threads", "intra_threads"):
        positive(name, options.get(name) or None)
    workers = options.get("inter_threads") or 1
    if not options.get("intra_threads"):
        options["intra_threads"] = max(1, min(_THREADS, (largest - spare_cpus) // workers))
    cpus, gpus = workers * options["intra_threads"], 0
    if options.get("device") == "cuda":
        indices = options.get("device_index", 0)
        gpus = 1 + (indices if isinstance(indices, int) else max(indices))
    elif options.get("device", "auto") == "auto":
        options["device"] = "cpu"  # A GPU that is not reserved may be another job's.
    copies = sum(_capacity(node, cpus, gpus) for node in nodes)
    if not copies:
        raise ValueError(
            f"No node of the cluster has the {cpus} CPUs and {gpus} GPUs that a worker needs. "
            "Use fewer threads, or add a node."
        )
    options |= {name: located(options[name]) for name in _PLACES if options.get(name)}
    return Placement(options, {"num_cpus": cpus, "num_gpus": gpus}, copies)


def _capacity(node: Mapping[str, float], cpus: int, gpus: int) -> int:
    by_cpus = node.get("CPU", 0) // cpus
    return int(min(by_cpus, node.get("GPU", 0) // gpus) if gpus else by_cpus)


def positive(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int) and value > 0):
        raise ValueError(f"{name} must be a positive integer, not {value!r}")


def located(name: Any) -> Any:
    """Workers have other working directories, so a relative path is made absolute."""
    is_path = isinstance(name, str | os.PathLike) and os.path.exists(name)
    return os.path.abspath(name) if is_path else name
