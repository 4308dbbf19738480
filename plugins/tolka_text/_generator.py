"""Decoder-only language models, on text."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, overload

from tolka import Generator
from tolka.decoding import Hypothesis
from tolka.decoding.call import Call, check_prompt, trained_length
from tolka.engine.examples import Example, run_examples
from tolka.lazy import cached_property
from tolka_text._chat import Message, chat_tokens
from tolka_text._chat_prompt import ChatPrompt, ChatStyle, ToolChoice, showing_markers
from tolka_text._deltas import Delta, LogProbs, Output, deltas, interleaved
from tolka_text._grammars import Grammars, Schema, json_rule
from tolka_text._model import Candidate, TextModel, TextScore, as_list, check_token_counts
from tolka_text._options import GenerationDefaults
from tolka_text._outputs import candidate, pieces, scoring, stopper
from tolka_text._reply_reader import ReplyReader
from tolka_text._streaming import TextStream
from tolka_text._tokenizer import Tokenizer
from tolka_text.translation.chat import ChatTranslating

MAX_TOKENS = 512


class TextGenerator(ChatTranslating, TextModel[Generator]):
    """Every method that writes text takes the options of `candidates`."""

    _model_class = Generator

    @overload
    def generate(self, prompt: str, **options: Any) -> str: ...
    @overload
    def generate(self, prompt: Iterable[str], **options: Any) -> list[str]: ...
    def generate(self, prompt: str | Iterable[str], **options: Any) -> str | list[str]:
        """The continuation of a prompt, or of each of several."""
        texts = [best.text for best, *_ in self.candidates(as_list(prompt), **options)]
        return texts[0] if isinstance(prompt, str) else texts

    def stream(self, prompt: str, *, special_tokens: bool = False, **options: Any) -> Iterator[str]:
        """The continuation in pieces, as it is written. Closing the iterator stops the model."""
        tokens = self.prompt_tokens(prompt, special_tokens=special_tokens)
        return self._stream(tokens, tokens, **options)

    def chat(
        self,
        messages: str | Sequence[Message],
        *,
        template_variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> str:
        """The reply to one message from the user, or to a list of `role` and `content` dicts."""
        tokens = self.chat_tokens(messages, **template_variables or {})
        return self._complete([(tokens, [])], **options)[0][0].text

    def stream_chat(
        self,
        messages: str | Sequence[Message],
        *,
        template_variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Iterator[str]:
        tokens = self.chat_tokens(messages, **template_variables or {})
        return self._stream(tokens, [], **options)

    def reply(
        self,
        messages: str | Sequence[Message],
        tools: Iterable[Mapping[str, Any]] = (),
        *,
        tool_choice: ToolChoice = "auto",
        parallel_tool_calls: bool = True,
        schema: Schema | None = None,
        template_variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The assistant's next message: `content`, and any `reasoning_content` and `tool_calls`.

        `tool_choice` is "auto", "none", "required" or a tool's name. A call's arguments follow its
        tool's `parameters`, and `content` follows `schema`.
        """
        prompt = self.chat_prompt(
            messages,
            tools,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            schema=schema,
            template_variables=template_variables,
        )
        output = self._output(prompt, **options)
        text = "".join(pieces(output.call, output.request, output.text))
        return ReplyReader(prompt._form).message(text)

    def chat_prompt(
        self,
        messages: str | Sequence[Message],
        tools: Iterable[Mapping[str, Any]] = (),
        *,
        tool_choice: ToolChoice = "auto",
        parallel_tool_calls: bool = True,
        schema: Schema | None = None,
        template_variables: Mapping[str, Any] | None = None,
    ) -> ChatPrompt:
        """The prompt with which `deltas` writes what `reply` does."""
        return self._chat_style.prompt(
            messages, tools, tool_choice, parallel_tool_calls, schema, template_variables or {}
        )

    def deltas(
        self,
        prompt: Sequence[str] | ChatPrompt,
        *,
        continues: bool = True,
        top_log_probs: int | None = None,
        interval: float = 0,
        max_tokens: int | None = None,
        min_tokens: int = 0,
        stop: str | Iterable[str] = (),
        **options: Any,
    ) -> AsyncGenerator[Delta, None]:
        """What follows a prompt, for `async for`. `chat_tokens` need `continues=False`.

        A `top_log_probs` of 0 or more adds log-probabilities, and a `schema` makes the text JSON.
        After each delta, tokens gather for `interval` seconds, unless the end comes first.
        `aclose()` stops the model.
        """
        options |= {"max_tokens": max_tokens, "min_tokens": min_tokens, "stop": stop}
        output = self._output(prompt, continues=continues, top_log_probs=top_log_probs, **options)
        return deltas(output, interval)

    def interleaved_deltas(
        self, outputs: Iterable[Mapping[str, Any]], *, interval: float = 0
    ) -> AsyncGenerator[tuple[int, Delta], None]:
        """Several outputs' deltas as they come, each with its index. They take one caller's turn.

        An output is given as the other arguments of `deltas`, by name.
        """
        return interleaved([self._output(**each) for each in outputs], interval)

    @property
    def end_tokens(self) -> list[str]:
        """The tokens with which the model ends its output."""
        return list(self._defaults.resolve({})["end_token"])

    def prompt_tokens(self, text: str, *, special_tokens: bool = False) -> list[str]:
        """The prompt that `generate` gives the model."""
        if special_tokens:
            tokens = self.tokenizer.parse(text)
        else:
            tokens = self.tokenizer.tokenize(text, add_special_tokens=False)
        start = self.tokenizer.frame[0]
        return (tokens if tokens[: len(start)] == start else start + tokens) or self._start

    def chat_tokens(self, messages: str | Sequence[Message], **variables: Any) -> list[str]:
        """The prompt that `chat` gives the model."""
        return chat_tokens(self.tokenizer, messages, variables, self.checkpoint.files.label)

    def candidates(
        self, prompts: Iterable[str], *, special_tokens: bool = False, **options: Any
    ) -> list[list[Candidate]]:
        """Each prompt's `num_hypotheses` continuations, best first, with their scores.

        The options are `max_tokens`, `min_tokens`, `stop`, `temperature`, `top_k`, `top_p`, and
        those of `Generator.generate_batch`. With `special_tokens`, the prompts are trusted markup.
        """
        tokens = map(partial(self.prompt_tokens, special_tokens=special_tokens), as_list(prompts))
        return self._complete(((prompt, prompt) for prompt in tokens), **options)

    def score(self, texts: str | Iterable[str], **options: Any) -> list[TextScore]:
        """The log-probability of each token of each text, after the model's start token."""
        engine, start = self.model.engine, self.tokenizer.frame[0] or self._start

        def example(text: str) -> Example[TextScore]:
            tokens = start + self.tokenizer.tokenize(text, add_special_tokens=False)
            self._room_after(tokens[:-1])
            check_prompt(engine, len(tokens) - 1)
            return scoring(engine, self.checkpoint.vocabulary.to_ids(tokens))

        return list(run_examples(engine, map(example, as_list(texts)), **options))

    @cached_property
    def _defaults(self) -> GenerationDefaults:
        return GenerationDefaults(self.checkpoint, self.tokenizer)

    @cached_property
    def _chat_style(self) -> ChatStyle:
        return ChatStyle(self.tokenizer, self.checkpoint.files.label)

    @cached_property
    def _showing_markers(self) -> Tokenizer:
        return showing_markers(self.tokenizer)

    @cached_property
    def _grammars(self) -> Grammars:
        return Grammars(self._showing_markers, self.end_tokens)

    @property
    def _start(self) -> list[str]:
        vocabulary = self.checkpoint.vocabulary
        return [
            token for token in (vocabulary.bos, vocabulary.eos) if token and token in vocabulary
        ][:1]

    @property
    def _context_length(self) -> int | None:
        """Rotary positions have no last one, but a model writes nonsense beyond its training."""
        return self.position_limit("decoder") or trained_length(self.checkpoint)

    def _room_after(self, prompt: Sequence[str]) -> int | None:
        """How many tokens the model can write after this prompt."""
        limit = self.position_limit("decoder")
        if limit and len(prompt) > limit:
            raise ValueError(
                f"The text has {len(prompt)} tokens, and '{self.checkpoint.files.label}' reads at "
                f"most {limit}. Shorten it."
            )
        return limit and limit - len(prompt) + 1

    def _call(
        self, room: int | None, most: int | None, least: int, options: Mapping[str, Any]
    ) -> Call:
        check_token_counts(most, least)
        most = max(MAX_TOKENS, least) if most is None else most
        return Call(
            self.model.engine, max_length=min(most, room or most), min_length=least, **options
        )

    def _output(
        self,
        prompt: Sequence[str] | ChatPrompt,
        *,
        continues: bool = True,
        top_log_probs: int | None = None,
        schema: Schema | None = None,
        max_tokens: int | None = None,
        min_tokens: int = 0,
        stop: str | Iterable[str] = (),
        **options: Any,
    ) -> Output:
        if isinstance(prompt, str):
            raise TypeError("deltas takes tokens, such as those of prompt_tokens or chat_tokens")
        several = options.get("num_hypotheses", 1) != 1 or options.get("return_alternatives")
        if several or (top_log_probs or 0) < 0:
            raise ValueError("This writes one hypothesis, and top_log_probs cannot be negative")
        reader, grammar = None, None if schema is None else f"start: {json_rule(schema)}"
        if isinstance(prompt, ChatPrompt):
            if grammar:
                raise TypeError("Give the schema of a reply to chat_prompt")
            reader, grammar = ReplyReader(prompt._form), prompt._grammar
            prompt, continues = prompt.tokens, False
        if grammar and min_tokens:
            raise ValueError("JSON ends when it is complete, so it takes no min_tokens.")

        vocabulary = self.checkpoint.vocabulary
        log_probs = None if top_log_probs is None else LogProbs(vocabulary, top_log_probs)
        size = self.model.engine.programs["decoder"].outputs["logits"].width
        constraint = grammar and self._grammars.constraint(grammar, size)
        options = self._defaults.resolve(options, streaming=True)
        if constraint:
            options["logits_processors"] = [*options.get("logits_processors", ()), constraint]
        call = self._call(self._room_after(prompt), max_tokens, min_tokens, options)
        tokenizer = self._showing_markers if reader or grammar else self.tokenizer
        text = TextStream(tokenizer, prompt if continues else (), stop)
        return Output(call, vocabulary.to_ids(prompt), text, log_probs, reader)

    def _complete(
        self,
        prompts: Iterable[tuple[list[str], list[str]]],
        *,
        max_tokens: int | None = None,
        min_tokens: int = 0,
        stop: str | Iterable[str] = (),
        **options: Any,
    ) -> list[list[Candidate]]:
        """Each prompt comes with the tokens that its text continues."""
        stop, options = as_list(stop), self._defaults.resolve(options)
        usual = self._call(None, max_tokens, min_tokens, options)
        # Prompts near the end of the position table have less room, and so a call of their own.
        shortened = cache(lambda room: self._call(room, max_tokens, min_tokens, options))

        def example(prompt: list[str], context: list[str]) -> Example[list[Candidate]]:
            room = self._room_after(prompt)
            call = shortened(room) if room and room < usual.options.max_length else usual
            text = partial(TextStream, self.tokenizer, context, stop)
            ids, to_tokens = call.vocabulary.to_ids(prompt), call.vocabulary.to_tokens

            def read(hypotheses: Sequence[Hypothesis]) -> list[Candidate]:
                return [candidate(call, text(), h, to_tokens(h.tokens)) for h in hypotheses]

            return Example(
                call.generation(ids, (), stopper(call, text, stop)).task(), len(ids), read
            )

        return list(usual.results(example(*each) for each in prompts))

    def _stream(
        self,
        prompt: list[str],
        context: list[str],
        *,
        max_tokens: int | None = None,
        min_tokens: int = 0,
        stop: str | Iterable[str] = (),
        **options: Any,
    ) -> Iterator[str]:
        options = self._defaults.resolve(options, streaming=True)
        call = self._call(self._room_after(prompt), max_tokens, min_tokens, options)
        request = call.generation(call.vocabulary.to_ids(prompt))
        return pieces(call, request, TextStream(self.tokenizer, context, stop))
