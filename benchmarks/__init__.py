"""Tolka beside CTranslate2, on real models and your own texts: `python -m benchmarks --help`."""
