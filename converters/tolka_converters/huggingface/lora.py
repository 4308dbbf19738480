"""PEFT's LoRA adapters, merged into their base model's tensors as those are read."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.checkpoint import Description
from tolka.errors import ModelError
from tolka.files import TOKENIZER_FILES, ModelFiles, locate
from tolka.weights import Computed, Weight
from tolka_converters.huggingface.download import MODEL_FILES
from tolka_converters.huggingface.tensors import INDEX_FILE, SINGLE_FILE, has_tensors
from tolka_converters.joined_files import JoinedFiles
from tolka_converters.safetensors_file import read_safetensors

ADAPTER_FILE = "adapter_config.json"
_PART = re.compile(
    r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight|(\.bias))?"
)
_HEAD = "lm_head.weight"
_WRAPPERS = re.compile(r"^((language_)?model\.)+")
"""A model that also reads images is saved under other such prefixes than it has in memory."""
_ARCHITECTURES = {
    "QUESTION_ANS": "ForQuestionAnswering",
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
}
_LAST_LAYERS = (
    "classifier.out_proj.weight",
    "classifier.weight",
    "qa_outputs.weight",
    "score.weight",
)
# Other ways to initialise change the base model too, and the adapter does not hold that change.
_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
# Settings that are implemented, that only training uses, or that the saved tensors spell out.
# A new kind of adapter comes with a new key, so any other key that is set is refused.
_KNOWN_SETTINGS = frozenset(
    """alpha_pattern auto_mapping base_model_name_or_path bias ensure_weight_tying eva_config
    exclude_modules fan_in_fan_out inference_mode init_lora_weights layers_pattern
    layers_to_transform lora_alpha lora_bias lora_dropout megatron_core modules_to_save peft_type
    peft_version qalora_group_size r rank_pattern target_modules task_type use_dora use_rslora
    """.split()  # noqa: SIM905
)


class _BothFolders(JoinedFiles):
    """An adapter's files over its base model's. The tokenizer comes whole from one of them."""

    def __init__(self, adapter: ModelFiles, base: ModelFiles) -> None:
        self._adapter, self._base = adapter, base
        self._tokenizer = adapter if any(map(adapter.has, TOKENIZER_FILES)) else base
        super().__init__(adapter.label, self._tokenizer.folder)

    def _holder(self, name: str) -> ModelFiles:
        if name in TOKENIZER_FILES:
            return self._tokenizer
        return self._adapter if self._adapter.has(name) else self._base

    def fetch(self, names: Iterable[str]) -> None:
        names = list(names)
        self._adapter.fetch(name for name in names if not self.has(name))
        self._base.fetch(name for name in names if not self.has(name))


class Adapter:
    def __init__(self, files: ModelFiles) -> None:
        self._label = files.label
        self._settings: Mapping[str, Any] = files.read_json(ADAPTER_FILE)
        self._check_settings()
        self._saved = {
            name.removeprefix("base_model.model."): tensor
            for name, tensor in read_safetensors(files, "adapter_model.safetensors").items()
        }
        self.base = self._find_base(files)
        self.files = _BothFolders(files, self.base)

    def _check_settings(self) -> None:
        settings = {"peft_type": None, **self._settings}
        allowed = {"peft_type": ("LORA",), "init_lora_weights": _INITIALISATIONS}
        for key, value in settings.items():
            if (
                value not in allowed[key]
                if key in allowed
                else value and key not in _KNOWN_SETTINGS
            ):
                raise self._unsupported(f"sets {key} to {value!r}")

    def _find_base(self, files: ModelFiles) -> ModelFiles:
        if files.has("config.json") and not has_tensors(files):
            files.fetch([SINGLE_FILE, INDEX_FILE])
        if files.has(SINGLE_FILE) or files.has(INDEX_FILE):
            return files
        name = self._settings.get("base_model_name_or_path")
        remedy = f"Set base_model_name_or_path in its {ADAPTER_FILE} to the base model's folder."
        if not name or not isinstance(name, str):
            raise ModelError(f"The adapter '{files.label}' names no base model. {remedy}")
        beside = files.folder and files.folder / name
        try:
            base = locate(
                beside if beside and not Path(name).is_dir() and beside.is_dir() else name,
                MODEL_FILES,
            )
        except ModelError as error:
            raise ModelError(
                f"The adapter '{files.label}' needs its base. {error} {remedy}"
            ) from None
        if base.has(ADAPTER_FILE):
            raise self._unsupported(f"has another adapter, '{name}', as its base")
        return base

    def configure(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """An adapter for classification or answers brings a head of its own."""
        architecture = _ARCHITECTURES.get(str(self._settings.get("task_type")))
        head = next((self._saved[name] for name in _LAST_LAYERS if name in self._saved), None)
        if not (architecture and head and head.shape):
            return dict(config)
        labels = config.get("id2label")
        fits = isinstance(labels, dict) and len(labels) == head.shape[0]
        return {
            **config,
            "architectures": [architecture],
            "id2label": labels if fits else None,
            "num_labels": head.shape[0],
        }

    def merge(
        self, tensors: Mapping[str, Weight], base: Description, model_type: str
    ) -> dict[str, Weight]:
        # GPT-2 stores its layers as [inputs, outputs], whatever fan_in_fan_out was set to.
        transposed = model_type == "gpt2"
        merged = dict(tensors)
        replaced: dict[str, Weight] = {}
        modules: dict[str, dict[str, Weight]] = defaultdict(dict)
        for name, tensor in self._saved.items():
            if match := _PART.fullmatch(name):
                modules[match[1]][match[2] + (match[3] or "")] = tensor
            elif ".base_layer." in name:
                merged[_find(name.replace(".base_layer.", "."), merged)] = tensor
            else:
                replaced[_find(name, merged)] = tensor
        self._untie(merged, base, [*replaced, *(_find(f"{m}.weight", merged) for m in modules)])
        merged |= replaced
        for module, parts in modules.items():
            if (name := _find(f"{module}.weight", merged)) not in merged:
                raise self._misfit(f"the base model has no weight '{name}'")
            merged[name] = self._merged(merged[name], module, parts, transposed)
            if extra := parts.get("B.bias"):
                name = name.removesuffix("weight") + "bias"
                if name not in merged or merged[name].shape != extra.shape:
                    raise self._misfit(f"{extra} has no bias to be added to")
                merged[name] = _sum(merged[name], extra, self._scale(module, parts["A"].shape[0]))
        return merged

    def _untie(self, tensors: dict[str, Weight], base: Description, changed: list[str]) -> None:
        """An adapter changes one use of a tied table, so the other use gets a copy."""
        weights = dict(base.weights.items())
        table = weights.get("decoder.embedding.tokens.weight")
        if table and base.spec.encoder and table.name in changed:
            raise self._unsupported(f"changes '{table.name}', which the encoder and decoder share")
        head = _find(_HEAD, tensors)
        if table and table is weights.get("head.weight") and {table.name, head} & set(changed):
            tensors.setdefault(head, tensors[table.name])

    def _scale(self, module: str, rank: int) -> float:
        try:
            patterns = (self._settings.get("alpha_pattern") or {}).items()
            if any(_may_backtrack(key) for key, _ in patterns):
                raise ValueError("a pattern has too many repetitions to be matched safely")
            alphas = (a for key, a in patterns if re.fullmatch(rf"(.*\.)?(?:{key})", module))
            alpha = float(next(alphas, self._settings.get("lora_alpha", 8)))
        except (TypeError, ValueError, AttributeError, OverflowError, re.error) as error:
            raise self._misfit(f"its lora_alpha or alpha_pattern is not valid ({error})") from None
        return float(alpha / (rank**0.5 if self._settings.get("use_rslora") else rank))

    def _merged(
        self, weight: Weight, module: str, parts: Mapping[str, Weight], transposed: bool
    ) -> Weight:
        prefix = "embedding_" if "embedding_A" in parts else ""
        down, up = parts.get(f"{prefix}A"), parts.get(f"{prefix}B")
        if not (down and up and len(down.shape) == 2 and up.shape[1:] == down.shape[:1] != (0,)):
            raise self._misfit(f"'{module}' lacks a matching pair of lora_A and lora_B")
        flip = bool(prefix) or (transposed and module != "lm_head")
        shape, magnitude = (up.shape[0], down.shape[1]), parts.get("magnitude_vector")
        if weight.shape != (shape[::-1] if flip else shape):
            raise self._misfit(f"{up} times {down} does not have the shape of {weight}")
        if (magnitude and magnitude.shape) != (
            shape[:1] if self._settings.get("use_dora") else None
        ):
            raise self._misfit(f"the magnitudes of '{module}' do not fit use_dora")
        scale = self._scale(module, down.shape[0])

        @np.errstate(all="ignore")  # The backend reports what is not finite.
        def compute() -> NDArray[np.float32]:
            values = (up.array() * scale) @ down.array()
            values += weight.array().T if flip else weight.array()
            if magnitude:
                values *= (magnitude.array() / np.linalg.norm(values, axis=1))[:, None]
            return np.asarray(values.T if flip else values, np.float32)

        return Computed(weight.name, weight.shape, compute)

    def _unsupported(self, what: str) -> ModelError:
        return ModelError(
            f"Unsupported model: the adapter '{self._label}' {what}, which Tolka does not "
            "implement. Merge it with PEFT's merge_and_unload, and load the saved result."
        )

    def _misfit(self, problem: str) -> ModelError:
        return ModelError(
            f"The adapter '{self._label}' does not fit '{self.base.label}': {problem}. "
            "Check that it was trained on this model. If it was, merge it with PEFT's "
            "merge_and_unload, and load the saved result."
        )


def _may_backtrack(pattern: str) -> bool:
    """Whether matching a module's name could take exponential time."""
    repeats, choices = (sum(map(pattern.count, marks)) for marks in ("*+{", "(?"))
    return repeats > 3 or choices > 8 or bool(re.search(r"\)[*+{]", pattern))


def _find(name: str, tensors: Mapping[str, Weight]) -> str:
    """The base model's name for a tensor. Only one side may have a prefix such as `bert.`."""
    if name in tensors:
        return name
    if "." in (short := name.partition(".")[2]) and short in tensors:
        return short
    longer = [other for other in tensors if other.partition(".")[2] == name]
    bare = _WRAPPERS.sub("", name)
    found = longer or [n for n in tensors if n.endswith(bare) and _WRAPPERS.sub("", n) == bare]
    return found[0] if len(found) == 1 else name


def _sum(weight: Weight, extra: Weight, scale: float) -> Weight:
    return Computed(weight.name, weight.shape, lambda: weight.array() + scale * extra.array())
