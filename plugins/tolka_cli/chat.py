"""`tolka chat`."""

from __future__ import annotations

import asyncio
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tolka_cli._public import LineReader, input_options, model_options, open_output
from tolka_cli.models import load_text_model, wrong_kind
from tolka_cli.options import draft_option, generation_options, tokenizer_option
from tolka_cli.parts.input import argument_text
from tolka_cli.parts.options import TEXT

if TYPE_CHECKING:
    from tolka.text import TextGenerator

_log = logging.getLogger("tolka")

_REPLY_TOKENS = 512
_HELP = "Ctrl-C stops a reply, /clear starts afresh, and Ctrl-D leaves."


class _TooLongError(ValueError):
    pass


class _Conversation:
    def __init__(
        self, model: TextGenerator, system: str | None, context: int | None, options: dict[str, Any]
    ) -> None:
        self._model = model
        self._system = [] if system is None else [{"role": "system", "content": system}]
        most = max(_REPLY_TOKENS, options.get("min_tokens", 0))
        self._options: dict[str, Any] = {"max_tokens": most, **options}
        limit = model.position_limit("decoder") or sys.maxsize
        self._context = min(context or model._context_length or limit, limit)
        self.history: list[dict[str, str]] = []
        # A template that is missing, or that refuses a system message, should say so at once.
        model.chat_tokens([*self._system, {"role": "user", "content": "Hello"}])

    def reply(self, text: str, write: Callable[[str], object]) -> None:
        """What was written stays in the history, even if it is interrupted."""
        message = {"role": "user", "content": text}
        prompt, pieces = self._prompt(message), list[str]()
        most = min(self._options["max_tokens"], self._context - len(prompt))

        async def stream() -> str | None:
            options: dict[str, Any] = self._options | {"max_tokens": most}
            async with aclosing(self._model.deltas(prompt, continues=False, **options)) as deltas:
                async for delta in deltas:
                    pieces.append(delta.text)
                    write(delta.text)
            return delta.finish

        try:
            finish = asyncio.run(stream())
        finally:
            if pieces:
                self.history += [message, {"role": "assistant", "content": "".join(pieces)}]
                write("\n")
        if finish == "length":
            limit = "--max-tokens" if most == self._options["max_tokens"] else "the context's end"
            _log.warning("The reply stops at %s.", limit)

    def _prompt(self, message: dict[str, str]) -> list[str]:
        """Leaves room for a reply, by forgetting the oldest exchanges."""

        def tokens(start: int) -> list[str]:
            return self._model.chat_tokens([*self._system, *self.history[start:], message])

        prompt, start = tokens(0), 0
        if len(prompt) > self._context - min(self._options["max_tokens"], self._context // 4):
            if (alone := len(tokens(len(self.history)))) >= self._context:
                raise _TooLongError(
                    f"The message makes a prompt of {alone} tokens, and the context holds "
                    f"{self._context} with the reply. Shorten it."
                )
            # Forgetting makes the model read all the rest again, so free enough for several turns.
            while start < len(self.history) and len(prompt) > self._context // 2:
                start += 2
                prompt = tokens(start)
        if start:
            del self.history[:start]
            _log.warning("The context is full: the model forgets the oldest %d messages.", start)
        return prompt


@click.command()
@click.argument("model")
@click.option("--system", type=TEXT, help="The system message, which is never forgotten.")
@click.option(
    "--context",
    type=click.IntRange(1),
    help="Most tokens of the conversation to keep.  [default: what the model reads]",
)
@input_options
@tokenizer_option
@generation_options
@model_options
@draft_option
def chat(
    model: str,
    system: str | None,
    context: int | None,
    input_path: Path | None,
    encoding: str | None,
    tokenizer: str | None,
    options: dict[str, Any],
    model_options: dict[str, Any],
) -> None:
    """Hold a conversation. Each line of a pipe or a file is one message."""
    if options.get("beam_size", 1) != 1:
        raise click.UsageError("A chat is streamed, which beams cannot be. Leave out --beam-size.")
    reader = LineReader(input_path, encoding)
    loaded = load_text_model(model, tokenizer, model_options)
    if not hasattr(loaded, "chat"):
        raise wrong_kind(model, "cannot chat")
    conversation = _Conversation(loaded, system, context, options)
    with open_output(None) as write:
        if input_path is None and sys.stdin.isatty():
            _converse(conversation, write)
        else:
            for line in filter(str.strip, reader):
                conversation.reply(line, write)


def _converse(conversation: _Conversation, write: Callable[[str], object]) -> None:
    # Ctrl-C no longer ends the program here, but a request to stop still must.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(130))
    is_shown = sys.stdout.isatty()
    with suppress(ImportError):  # Windows' console edits lines by itself.
        import readline

        # Pasted lines then make one message.
        readline.parse_and_bind("set enable-bracketed-paste on")
    click.echo(_HELP, err=True)
    while True:
        try:
            click.echo("\n" if is_shown else "\n> ", nl=False, err=True)
            text = argument_text(input("> " if is_shown else "")).strip()
            if text == "/clear":
                conversation.history.clear()
            elif text:
                conversation.reply(text, write)
        except _TooLongError as error:
            click.echo(error, err=True)
        except KeyboardInterrupt:
            continue
        except EOFError:
            click.echo(err=True)
            return
