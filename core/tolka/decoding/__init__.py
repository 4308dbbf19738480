"""Ways to choose tokens, as tasks for the engine's one decoding loop.

Plugins build model classes of their own from these pieces.
"""

from tolka.checks import checked
from tolka.decoding.hypothesis import Hypothesis
from tolka.decoding.options import SearchOptions
from tolka.decoding.pending import AsyncResult, collect, fails_in_results
from tolka.decoding.request import make_search
from tolka.decoding.rules import BanTokens, Editor, LogitsProcessor, Rule
from tolka.decoding.scoring import Forward, Scoring
from tolka.decoding.search import Search, TokenEvent

__all__ = [
    "AsyncResult",
    "BanTokens",
    "Editor",
    "Forward",
    "Hypothesis",
    "LogitsProcessor",
    "Rule",
    "Scoring",
    "Search",
    "SearchOptions",
    "TokenEvent",
    "checked",
    "collect",
    "fails_in_results",
    "make_search",
]
