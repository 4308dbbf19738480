"""The modules that sentence-transformers runs after the Transformer, as a `Readout`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tolka.checkpoint import Description
from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.program import Activation
from tolka.spec import Head, Norm, parse
from tolka.spec.readout import Dense, Pooling, Readout, UnitLength
from tolka.weights import Computed, Weight, WeightSet
from tolka_converters.huggingface.tensors import read_module_tensors

MODULES_FILE = "modules.json"
_SETTINGS_FILE = "sentence_bert_config.json"
_HEAD, _TOKENS = "head.weight", "decoder.embedding.tokens.weight"
# Each mode's name, and its flag in older files. Flags are joined in this order.
_POOLINGS: dict[tuple[str, str], Pooling] = {
    ("cls", "pooling_mode_cls_token"): "first",
    ("max", "pooling_mode_max_tokens"): "max",
    ("mean", "pooling_mode_mean_tokens"): "mean",
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"): "root_mean",
    ("weightedmean", "pooling_mode_weightedmean_tokens"): "weighted_mean",
    ("lasttoken", "pooling_mode_lasttoken"): "last",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_FILES = {
    "Pooling": ("config.json",),
    "Dense": ("config.json", "model.safetensors"),
    "LayerNorm": ("config.json", "model.safetensors"),
    "Normalize": (),
    "LogitScore": ("config.json",),
}
_REQUIRED: dict[str, tuple[Any, ...]] = {
    "module_input_name": ("sentence_embedding",),
    "module_output_name": ("sentence_embedding",),
    "use_residual": (),
}
_REQUIRED_OF_TRANSFORMER: dict[str, tuple[Any, ...]] = {
    "transformer_task": ("feature-extraction", "sequence-classification"),
    "module_output_name": ("token_embeddings", "scores"),
    "modality_config": tuple(
        {"text": {"method": "forward", "method_output_name": output}}
        for output in ("last_hidden_state", "logits")
    ),
    **dict.fromkeys(["config_args", "config_kwargs", "tokenizer_args", "processor_kwargs"], ()),
    **dict.fromkeys(["processing_kwargs", "query_length", "document_length"], ()),
    **dict.fromkeys(["query_expansion", "tokenizer_name_or_path"], ()),
}
_LOGITS = {"method": "forward", "method_output_name": "logits"}
_REQUIRED_OF_LANGUAGE_MODEL = _REQUIRED_OF_TRANSFORMER | {
    "transformer_task": ("text-generation",),
    "module_output_name": ("causal_logits",),
    "modality_config": (
        {"text": _LOGITS},
        {"text": _LOGITS, "message": _LOGITS | {"format": "flat"}},
    ),
    "processing_kwargs": tuple(
        {"chat_template": {"add_generation_prompt": adds}} for adds in (True, False)
    ),
}


def with_modules(description: Description, files: ModelFiles) -> Description:
    if not files.has(MODULES_FILE):
        return description
    try:
        modules = listed_modules(files)
        scores_logits = [kind for kind, _ in modules] == ["LogitScore"]
        if files.has(_SETTINGS_FILE):
            required = _REQUIRED_OF_LANGUAGE_MODEL if scores_logits else _REQUIRED_OF_TRANSFORMER
            _check_settings(files, _SETTINGS_FILE, required)
        needed = [f"{path}/{name}" for kind, path in modules for name in _FILES[kind]]
        files.fetch(needed)
        if scores_logits:
            return _with_logit_score(description, files, needed[0])
        if not any(map(files.has, needed)):
            # A download without subfolders. The Transformer is whole, and `embed` will refuse.
            return description
        readout = _pooling(files, f"{modules[0][1]}/config.json")
        layers = [_layer(files, kind, path) for kind, path in modules[1:]]
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"it or a module's config.json is not valid ({type(error).__name__}: {error})"
        raise files.damaged(MODULES_FILE, problem) from None
    readout = replace(readout, layers=tuple(layer for layer, _ in layers))
    added = {
        f"embedder.layers.{index}.{name}": weight
        for index, (_, weights) in enumerate(layers)
        for name, weight in weights.items()
    }
    own = dict(description.weights.items())
    spec = replace(description.spec, embedder=readout)
    if spec.head and _HEAD not in own and _TOKENS in own:
        # A decoder that only embeds is saved without its output layer. One logit stands for none.
        added[_HEAD], spec = own[_TOKENS].rows(0, 1), replace(spec, head=Head(1))
    weights = WeightSet(own | added) if added else description.weights
    return replace(description, spec=spec, weights=weights)


def _with_logit_score(description: Description, files: ModelFiles, name: str) -> Description:
    """One token's logit, less another's, is a classifier made of their rows in the output layer."""
    config = _check_settings(files, name, {"module_input_name": ("causal_logits",)})
    spec, weights = description.spec, dict(description.weights.items())
    if spec.encoder or not spec.head or spec.head != Head(spec.head.size) or _HEAD not in weights:
        raise _unsupported(files, name, "the logits of a model without a plain output layer")
    head, false = weights[_HEAD], config.get("false_token_id")
    ids = [config["true_token_id"], *([] if false is None else [false])]
    if not all(type(id_) is int and 0 <= id_ < head.shape[0] for id_ in ids):
        raise files.damaged(name, f"the model has no tokens {ids}")
    rows = [head.rows(id_, id_ + 1) for id_ in ids]
    weights["classifier.layers.0.weight"] = Computed(
        name, rows[0].shape, lambda: reduce(np.subtract, [row.array() for row in rows])
    )
    readout = Readout(("last",), (Dense(1, bias=False),))
    spec = replace(spec, classifier=readout, labels=("relevant",))
    return replace(description, spec=spec, weights=WeightSet(weights))


def listed_modules(files: ModelFiles) -> list[tuple[str, str]]:
    """The kind and folder of each module after the Transformer."""
    modules, listed = [], files.read_json(MODULES_FILE, list)
    for index, module in enumerate(listed):
        package, kind = module["type"].partition(".")[0], module["type"].rpartition(".")[2]
        allowed = [["Transformer"], ["Pooling"], ["Dense", "LayerNorm", "Normalize"]][min(index, 2)]
        allowed += ["LogitScore"] * (index == len(listed) - 1 == 1)
        if package != "sentence_transformers" or kind not in allowed:
            what = f"the module {module['type']} in place {index}"
            raise _unsupported(files, MODULES_FILE, f"{what} (only {', '.join(allowed)})")
        if index == 0 and module["path"]:
            raise _unsupported(files, MODULES_FILE, f"a Transformer in the folder {module['path']}")
        modules.append((kind, module["path"]))
    return modules[1:]


def _pooling(files: ModelFiles, name: str) -> Readout:
    config = files.read_json(name)
    if chosen := config.get("pooling_mode"):
        modes = {mode: pooling for (mode, _), pooling in _POOLINGS.items()}
        chosen = [chosen] if isinstance(chosen, str) else chosen
    else:
        modes = {flag: pooling for (_, flag), pooling in _POOLINGS.items()}
        flags = dict.fromkeys(modes, False) | {"pooling_mode_mean_tokens": True} | config
        chosen = [flag for flag, on in flags.items() if on and flag.startswith("pooling_mode_")]
    if unknown := [mode for mode in chosen or ["none"] if mode not in modes]:
        raise _unsupported(files, name, f"the pooling mode {unknown[0]!r}")
    pools_prompt = bool(config.get("include_prompt", True))
    return Readout(tuple(modes[mode] for mode in chosen), pools_prompt=pools_prompt)


def _layer(
    files: ModelFiles, kind: str, path: str
) -> tuple[Dense | Norm | UnitLength, dict[str, Weight]]:
    name = f"{path}/config.json"
    if kind == "Normalize" and not files.has(name):
        return UnitLength(), {}
    config = _check_settings(files, name, _REQUIRED)
    if kind == "Normalize":
        return UnitLength(), {}
    tensors = read_module_tensors(files, path)
    weights = {key.partition(".")[2]: tensor for key, tensor in tensors.items()}
    if kind == "LayerNorm":
        return Norm("layer", 1e-5, bias=True), weights
    function = config.get("activation_function", "torch.nn.Tanh")
    activation = function.rpartition(".")[2]
    if not function.startswith("torch.nn.") or activation not in _ACTIVATIONS:
        raise _unsupported(files, name, f"the activation {function}")
    dense = {"width": config["out_features"], "bias": config.get("bias", True)}
    return parse(Dense, dense | {"activation": Activation[activation.upper()]}), weights


def _check_settings(
    files: ModelFiles, name: str, required: Mapping[str, tuple[Any, ...]]
) -> Mapping[str, Any]:
    """The file's content, if each of the `required` keys is unset or has one of its values."""
    config: Mapping[str, Any] = files.read_json(name)
    for key, allowed in required.items():
        if config.get(key) and config[key] not in allowed:
            raise _unsupported(files, name, f"{key}={config[key]!r}")
    return config


def _unsupported(files: ModelFiles, name: str, what: str) -> ModelError:
    return ModelError(
        f"Unsupported model: '{name}' of '{files.label}' asks for {what}, which Tolka does not "
        f"implement. To run the Transformer alone, use a copy of the folder without {MODULES_FILE}."
    )
