"""`tolka generate`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from tolka_cli._public import LineReader, input_options, model_options, open_output
from tolka_cli.models import load_text_model
from tolka_cli.options import draft_option, generation_options, tokenizer_option
from tolka_cli.parts.input import warn_of_file_names
from tolka_cli.parts.options import TEXT


@click.command()
@click.argument("model")
@click.argument("prompt", type=TEXT, required=False)
@click.option(
    "--chat/--raw",
    default=None,
    help="Answer the prompt as a message, or continue it.  [default: chat, given a chat template]",
)
@click.option("--system", type=TEXT, help="The system message of the chat.")
@click.option(
    "--special-tokens", is_flag=True, help="Read text such as </s> as tokens. Implies --raw."
)
@input_options
@tokenizer_option
@generation_options
@model_options
@draft_option
def generate(
    model: str,
    prompt: str | None,
    chat: bool | None,
    system: str | None,
    special_tokens: bool,
    input_path: Path | None,
    encoding: str | None,
    tokenizer: str | None,
    options: dict[str, Any],
    model_options: dict[str, Any],
) -> None:
    """Answer or continue PROMPT, or all of the input, as it is written."""
    if (special_tokens or chat is False) and (chat or system is not None):
        raise click.UsageError("--chat and --system do not go with --raw or --special-tokens.")
    if prompt is not None and input_path:
        raise click.UsageError("Give the prompt as an argument or with -i, not both.")
    warn_of_file_names([prompt or ""])
    text = LineReader(input_path, encoding).read() if prompt is None else prompt
    loaded = load_text_model(model, tokenizer, model_options)
    can_chat = hasattr(loaded, "chat")
    if chat is None:
        has_template = can_chat and "chat_template" in loaded.tokenizer.settings
        chat = system is not None or (has_template and not special_tokens)
    if chat and not can_chat:
        raise ValueError(f"The model '{model}' cannot chat. Leave out --chat and --system.")
    streams = options.get("beam_size", 1) == 1
    pieces: Iterable[str]
    if chat:
        messages = [{"role": "user", "content": text}]
        if system is not None:
            messages.insert(0, {"role": "system", "content": system})
        pieces = (loaded.stream_chat if streams else loaded.chat)(messages, **options)
    else:
        run = loaded.stream if streams else loaded.generate
        pieces = run(text, special_tokens=special_tokens, **options)
    with open_output(None) as write:
        for piece in [pieces] if isinstance(pieces, str) else pieces:
            write(piece)
        write("\n")
