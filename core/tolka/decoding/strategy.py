"""From options to the search that they call for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tolka.decoding.beam import BeamSearch, BiasedBeamSearch
from tolka.decoding.greedy import GreedySearch
from tolka.decoding.options import SearchOptions
from tolka.decoding.search import Search
from tolka.decoding.speculative import SpeculativeSearch


def make_search(prompt: Sequence[int], options: SearchOptions, **arguments: Any) -> Search:
    """Greedy search, sampling or beam search. `arguments` are those of `Search`."""
    if options.prefix_bias_beta > 0:
        return BiasedBeamSearch(prompt, options, **arguments)
    if options.speculative_tokens:
        return SpeculativeSearch(prompt, options, **arguments)
    return (BeamSearch if options.beam_size > 1 else GreedySearch)(prompt, options, **arguments)
