"""The options of a Fairseq training, in each of the forms that its versions save."""

from __future__ import annotations

from typing import Any

from tolka.files import ModelFiles
from tolka_converters.frameworks.inert_pickle import Record, fields
from tolka_converters.frameworks.settings import Settings

_MAX_WRAPPERS = 8


def read_options(files: ModelFiles, name: str, saved: dict[str, Any]) -> Settings:
    config = _section(saved.get("cfg"))
    model = _section(saved.get("args")) or _section(config.get("model"))
    if not model:
        raise files.damaged(name, "it lacks `args` and `cfg`, so Fairseq did not write it")
    for side in ("encoder", "decoder"):
        model |= {f"{side}_{key}": value for key, value in _section(model.get(side)).items()}
    task = _section(config.get("task"))
    # A value such as `${task.add_bos_token}` refers to the task's.
    own = {k: v for k, v in model.items() if v is not None and not str(v).startswith("${")}
    return Settings(files.label, task | own)


def added_tokens(options: Settings) -> list[str]:
    """What the training's task may have appended to its dictionaries."""
    task = options.get("task", options.get("_name", ""))
    languages = _listed(options, "langs")
    paired = sorted({name for pair in _listed(options, "lang_pairs") for name in pair.split("-")})
    if task == "multilingual_translation":
        return [f"__{language}__" for language in paired]
    if task == "translation_multi_simple_epoch":
        # Such a file has the languages in an order of its own, which the checkpoint does not keep.
        if options.values.get("lang_dict"):
            return []
        languages = languages or paired
        if options.values.get("lang_tok_style") != "mbart":
            return [f"__{language}__" for language in languages]
    elif task not in ("denoising", "multilingual_denoising", "translation_from_pretrained_bart"):
        return []
    return [*(f"[{language}]" for language in languages), "<mask>"]


def _listed(options: Settings, key: str) -> list[str]:
    """A list, or its items between commas."""
    if isinstance(value := options.values.get(key), str):
        return value.split(",") if value else []
    return [str(_plain(item)) for item in options.get(key, [])]


def _section(value: Any) -> dict[str, Any]:
    return {key: _plain(item) for key, item in fields(_plain(value)).items()}


def _plain(value: Any) -> Any:
    """Without the wrappers of OmegaConf and of enumerations."""
    for _ in range(_MAX_WRAPPERS):
        attributes = fields(value) if isinstance(value, Record) else {}
        if "_val" not in attributes and "_content" not in attributes:
            break
        value = attributes.get("_val", attributes.get("_content"))
    is_member = isinstance(value, Record) and len(value.arguments) == 1 and not fields(value)
    return value.arguments[0] if is_member else value
