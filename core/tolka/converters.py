"""Checkpoint converters that plugins provide, each loaded on first use."""

from tolka._api.exports import lazy_module

__getattr__, __dir__ = lazy_module("converters")
