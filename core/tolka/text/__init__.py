"""Models on plain strings. `tolka.load` makes them, and docs/text-api.md is the guide."""

from tolka.text._deltas import Delta, TokenLogProb
from tolka.text._encoder import TextEncoder
from tolka.text._encoder_results import Label, Ranked, Span
from tolka.text._generator import TextGenerator
from tolka.text._loading import load
from tolka.text._model import Candidate, TextModel, TextScore
from tolka.text._streaming import TextStream
from tolka.text._tokenizer import Encoding, Tokenizer
from tolka.text._tokenizer_files import load_tokenizer
from tolka.text._translator import TextTranslator

__all__ = [
    "Candidate",
    "Delta",
    "Encoding",
    "Label",
    "Ranked",
    "Span",
    "TextEncoder",
    "TextGenerator",
    "TextModel",
    "TextScore",
    "TextStream",
    "TextTranslator",
    "TokenLogProb",
    "Tokenizer",
    "load",
    "load_tokenizer",
]
