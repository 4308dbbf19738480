"""Ways to choose tokens, as tasks for the engine's one decoding loop."""

from collections.abc import Sequence
from typing import Any

from tolka.decoding.beam import BeamSearch
from tolka.decoding.greedy import GreedySearch
from tolka.decoding.options import SearchOptions
from tolka.decoding.rules import Rule
from tolka.decoding.scoring import Forward, Scoring
from tolka.decoding.search import Hypothesis, Search

__all__ = ["Forward", "Hypothesis", "Rule", "Scoring", "Search", "SearchOptions", "search"]


def search(prompt: Sequence[int], options: SearchOptions, **arguments: Any) -> Search:
    """The search that the options call for. `arguments` are those of `Search`."""
    return (BeamSearch if options.beam_size > 1 else GreedySearch)(prompt, options, **arguments)
