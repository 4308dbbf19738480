"""What greedy search, sampling and beam search share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tolka.decoding.hypothesis import Hypothesis, StepOutputs, final_score
from tolka.decoding.options import SearchOptions
from tolka.decoding.randomness import random_stream
from tolka.decoding.rules import MinLength, Rule
from tolka.engine import Answer, Query, Source, Task
from tolka.engine.task import OnEachRank, Scheduling, source_length


class TokenEvent(NamedTuple):
    step: int
    hypothesis: int
    token: int
    log_prob: float
    outputs: StepOutputs
    is_last: bool


class Search(Task):
    """Continue `prompt` with the `forced` tokens, and then freely.

    - `rules` apply after those of the options.
    - `outputs` names the decoder's outputs to keep for each token: any of `edited_logits`,
      `hidden` and `attention`.
    - `on_token` hears of each token, forced ones too, and ends its hypothesis by returning True.
    - `watch` is a position in the prompt whose unedited logits are kept as `watched_logits`.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        options: SearchOptions,
        *,
        forced: Sequence[int] = (),
        source: Source | None = None,
        rules: Sequence[Rule] = (),
        outputs: Collection[str] = (),
        on_token: Callable[[TokenEvent], object] | None = None,
        watch: int | None = None,
    ) -> None:
        if on_token and options._has_beams:
            raise ValueError(
                "The callback function is not compatible with beam_size > 1 or prefix_bias_beta > 0"
            )
        self._prompt = prompt
        self._options = options
        self._forced = list(forced[: options.max_length])
        if self._forced and options._edits_own_tokens:
            self.scheduling = Scheduling(named_tokens=self._forced)
        self.source = source
        self._callers_rules = tuple(rules)
        self._rules = [*options._rules_after(prompt), *self._callers_rules]
        self.outputs = {*outputs, "attention"} if options.coverage_penalty else set(outputs)
        self._on_token = on_token
        self.watched_logits: NDArray[np.float32] | None = None
        self._live: list[Hypothesis] = []
        self._finished: list[Hypothesis] = []
        self._choices: list[tuple[int, int]] = []

        # Forced tokens add nothing to the score, so they are fed with the prompt.
        self.tokens = [*prompt, *self._forced[: options.max_length - 1]]
        self.read_from = len(prompt) - 1 if self.outputs else len(self.tokens) - 1
        if watch is not None:
            self.read_from = min(self.read_from, watch)
        self._watch = watch
        self._position = self.read_from
        self._forced_steps: list[StepOutputs] = []
        self._has_begun = False
        self._min_length = options.min_length or math.inf
        if options._samples:
            self._random = random_stream(options.seed, self.tokens, source)

    @property
    def _is_all_forced(self) -> bool:
        return len(self._forced) == self._options.max_length

    def identity(self) -> object:
        return super().identity(), self._options, self.outputs

    def agree(self, on_each_rank: OnEachRank) -> None:
        if self._options._samples:
            self._random.setstate(on_each_rank(self._random.getstate)[0])
        own = self._on_token
        if any(on_each_rank(lambda: own is not None)):
            self._on_token = lambda event: any(on_each_rank(lambda: bool(own and own(event))))

    def _begin(self, stem: Hypothesis) -> None:
        """Set out from the forced tokens."""
        if self._is_all_forced:
            self._finished = [stem] * self._options.num_hypotheses
        else:
            self._live = [stem]

    @abstractmethod
    def _ask_choices(self, query: Query, rows: range) -> None:
        """Ask for what `_choose` needs."""

    @abstractmethod
    def _choose(self, answer: Answer, rows: range) -> None:
        """Extend `_live`, a row each, move some to `_finished`, and set `_choices`."""

    def ask(self, query: Query, rows: range) -> None:
        if self.outputs:
            query.outputs.update(self.outputs)
        if not self._has_begun:
            rows = self._ask_given(query, rows)
            for row in rows:
                self._apply_rules(query, row, self._forced)
        elif self._rules:
            for row, hypothesis in zip(rows, self._live, strict=True):
                self._apply_rules(query, row, hypothesis.tokens)
            # The minimum length is on by default, and would cost calls in every later step.
            if len(self._live[0].tokens) >= self._min_length:
                self._rules = [rule for rule in self._rules if not isinstance(rule, MinLength)]
                self._min_length = math.inf
        if rows:
            self._ask_choices(query, rows)

    def _apply_rules(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        for rule in self._rules:
            rule.apply(query, row, tokens)

    def read(self, answer: Answer, rows: range) -> None:
        if not self._has_begun:
            rows = self._read_given(answer, rows)
        if not self._live:
            return
        if self.outputs:
            for row, hypothesis in zip(rows, self._live, strict=False):
                hypothesis.steps += (self._outputs_of(answer, row),)
        self._choose(answer, rows)

    def next_tokens(self) -> Sequence[tuple[int, int]]:
        return self._choices

    def result(self) -> list[Hypothesis]:
        """The best hypotheses first, with their end tokens."""
        ranked = [
            Hypothesis(h.tokens, final_score(h, self._options), h.steps) for h in self._finished
        ]
        ranked.sort(key=lambda hypothesis: -hypothesis.score)
        return ranked[: self._options.num_hypotheses]

    def _split(self, rows: range) -> tuple[list[tuple[int, int]], range]:
        """The rows whose next token is given, each with that token's step, and the free rows.

        Steps count from the first forced token, so those of the prompt are negative.
        """
        first_step = self._position - (len(self._prompt) - 1)
        given = list(zip(rows, range(first_step, len(self._forced)), strict=False))
        return given, rows[len(given) :]

    def _watched_row(self, rows: range) -> int | None:
        if self._watch is not None and 0 <= self._watch - self._position < len(rows):
            return rows[self._watch - self._position]
        return None

    def _ask_given(self, query: Query, rows: range) -> range:
        if self._watched_row(rows) is not None:
            query.outputs.add("logits")
        given, free = self._split(rows)
        for row, step in given:
            if step >= 0 and "edited_logits" in self.outputs:
                self._apply_rules(query, row, self._forced[:step])
        return free

    def _read_given(self, answer: Answer, rows: range) -> range:
        if (watched := self._watched_row(rows)) is not None:
            self.watched_logits = answer.arrays["logits"][watched].copy()
        given, free = self._split(rows)
        if self.outputs:
            self._forced_steps += [self._outputs_of(answer, r) for r, step in given if step >= 0]
        self._position += len(rows)
        if self._position >= len(self.tokens):
            self._has_begun = True
            self._begin(Hypothesis(list(self._forced), 0.0, tuple(self._forced_steps)))
        return free

    def _outputs_of(self, answer: Answer, row: int) -> StepOutputs:
        outputs = {name: answer.arrays[name][row].copy() for name in self.outputs}
        if "attention" in outputs and self.source is not None:
            # A step's rows are as wide as the longest source in it.
            outputs["attention"] = outputs["attention"][: source_length(self.source)]
        return outputs
