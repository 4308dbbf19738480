"""A model's chat template, run in a sandbox."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from tolka.errors import ModelError
from tolka.text._tokenizer import Tokenizer

Message = Mapping[str, Any]


class _RejectedError(ValueError):
    """The template's own verdict on a conversation."""


def chat_tokens(
    tokenizer: Tokenizer,
    messages: str | Sequence[Message],
    variables: Mapping[str, Any],
    label: str,
) -> list[str]:
    """The prompt for the next reply. Only the template's own text makes special tokens."""
    conversation = _conversation(messages)
    source = _template_source(tokenizer.settings.get("chat_template"), bool(variables.get("tools")))
    if source is None:
        raise ValueError(
            f"The model '{label}' has no chat template. Use a model that was tuned for chat, or "
            "give this one plain text to continue."
        )
    values = {key: value for key, value in tokenizer.settings.items() if key.endswith("_token")}
    values |= {"add_generation_prompt": True, "tools": None, "documents": None}
    values |= _escaped(tokenizer, variables, False)
    values["messages"] = [_escaped(tokenizer, m, m["role"] == "assistant") for m in conversation]
    try:
        markup = _compile(source).render(values)
    except _RejectedError:
        raise
    except Exception as error:  # A template is a program, and can fail in any way.
        raise ModelError(
            f"The chat template of '{label}' failed ({type(error).__name__}: {error})"
        ) from None
    return tokenizer.parse(markup)


def _conversation(messages: str | Sequence[Message]) -> list[Message]:
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    conversation: list[Message] = []
    for message in messages:
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise TypeError(f"A message is a dict with a 'role' and a 'content', not {message!r}")
        content = message.get("content")
        if isinstance(content, list) and all(_is_text_part(part) for part in content):
            message = {**message, "content": "".join(part["text"] for part in content)}
        elif not isinstance(content, str) and not message.get("tool_calls"):
            raise TypeError(f"A message's content must be text, not {content!r}")
        conversation.append(message)
    if not conversation:
        raise ValueError("A chat needs at least one message")
    return conversation


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def _template_source(template: Any, has_tools: bool) -> str | None:
    if isinstance(template, list):
        named = {t.get("name"): t.get("template") for t in template if isinstance(t, Mapping)}
        template = (has_tools and named.get("tool_use")) or named.get("default")
    return template if template and isinstance(template, str) else None


def _escaped(tokenizer: Tokenizer, value: Any, from_model: bool) -> Any:
    if isinstance(value, str):
        return tokenizer.escape(value, only_hidden=from_model)
    if isinstance(value, Mapping):
        return dict(_escaped(tokenizer, list(value.items()), from_model))
    if isinstance(value, list | tuple):
        return [_escaped(tokenizer, item, from_model) for item in value]
    return value


def _reject(message: str) -> NoReturn:
    raise _RejectedError(f"The model's chat template rejects these messages: {message}")


def _to_json(value: Any, **options: Any) -> str:
    """Unlike Jinja's filter, this keeps the order of keys and escapes no HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


@lru_cache(maxsize=16)
def _compile(source: str) -> Any:
    from jinja2.ext import Extension
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class GenerationBlock(Extension):
        """Marks the assistant's part for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.loopcontrols", GenerationBlock],
    )
    environment.filters["tojson"] = _to_json
    helpers = {"raise_exception": _reject, "strftime_now": lambda f: datetime.now().strftime(f)}
    return environment.from_string(source, helpers)
