"""Programs say what to compute, once, at load. Backends compile and run them."""

from tolka.program import ops
from tolka.program.builder import Builder
from tolka.program.ops import Activation
from tolka.program.program import Program
from tolka.program.values import PAGE_SLOTS, Cache, CacheLayer, Matrix, Value

__all__ = [
    "PAGE_SLOTS",
    "Activation",
    "Builder",
    "Cache",
    "CacheLayer",
    "Matrix",
    "Program",
    "Value",
    "ops",
]
