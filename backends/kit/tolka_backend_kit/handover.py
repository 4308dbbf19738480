"""What native code reads from a Python search between two steps, and what it gives back."""

from __future__ import annotations

from typing import Any, TypeGuard

from tolka.decoding import Hypothesis, Rule, rules
from tolka.decoding.beam import BeamSearch
from tolka.decoding.greedy import GreedySearch
from tolka.decoding.speculative import SpeculativeSearch
from tolka.engine import Task

NativeSearch = GreedySearch | BeamSearch
_INT32_MAX = 2**31 - 1
_OF_OPTIONS = rules.CountPenalty, rules.MinLength, rules.RepetitionPenalty, rules.NoRepeatNgram
_BANS = rules.BanTokens, rules.AllowOnly
_FIELDS = "search_fields"
"""A rule that the library implements has this: the members of `tolka_search` that describe it."""


def is_native(search: Task) -> TypeGuard[NativeSearch]:
    """False if each step needs Python, as for kept outputs or a rule that the library lacks."""
    if type(search) not in (GreedySearch, SpeculativeSearch, BeamSearch):
        return False
    assert isinstance(search, NativeSearch)
    # A listener hears of tokens late, and ending one of several would change the others' draws.
    if search.outputs or (search._on_token and search.width > 1):
        return False
    if search._samples and isinstance(search, BeamSearch):
        return False
    # The library takes the other kinds from the options, so it would miss a caller's own.
    if not all(type(r) in _BANS or hasattr(r, _FIELDS) for r in search._callers_rules):
        return False
    return all(type(r) in _OF_OPTIONS or is_fixed(r) or hasattr(r, _FIELDS) for r in search._rules)


def is_fixed(rule: Rule) -> bool:
    """Whether it makes the same edits whatever the tokens so far."""
    if type(rule) is rules.SuppressSequences:
        return not rule._context_lengths
    return type(rule) in (*_BANS, rules.LogitBias)


def settings_of(search: NativeSearch) -> dict[str, Any]:
    """The members of its `tolka_search` that are plain numbers."""
    options = search._options
    settings: dict[str, Any] = {
        "max_length": min(options.max_length, _INT32_MAX),
        "min_length": min(options.min_length, _INT32_MAX),
        "ngram_size": min(options.no_repeat_ngram_size, _INT32_MAX),
        "penalty": options.repetition_penalty,
        "presence": options.presence_penalty,
        "frequency": options.frequency_penalty,
        "end_count": len(options.end_tokens),
        "count": len(search._live),
        "length": len(search._live[0].tokens),
    }
    if isinstance(search, BeamSearch):
        stops_at_best = options.length_penalty == 0
        wanted = options.num_hypotheses if stops_at_best else options._max_finished
        settings["beams"] = search.width
        settings["wanted"] = min(wanted - len(search._finished), _INT32_MAX)
        settings["needs_best"] = stops_at_best and not search._best_has_finished
    if search._samples:
        settings["samples"], settings["top_k"] = True, options.sampling_topk
        settings["top_p"] = options.sampling_topp
        settings["temperature"] = options.sampling_temperature
    for rule in search._rules:
        settings.update(getattr(rule, _FIELDS, ()))
    return settings


def resume(
    search: NativeSearch, live: list[Hypothesis], ended: list[Hypothesis], has_best: bool
) -> None:
    search._live = live
    search._finished += ended
    if isinstance(search, BeamSearch):
        search._best_has_finished |= has_best
    elif live:
        search._parents, search._numbers = range(len(live)), list(range(len(live)))
        if isinstance(search, SpeculativeSearch):
            search._limit_drafts()
