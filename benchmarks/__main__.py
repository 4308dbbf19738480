"""The benchmarks' command line."""

import os

import click

from benchmarks.backends import backends
from benchmarks.chart import chart
from benchmarks.compare import compare
from benchmarks.contention import serving_beside, serving_embeddings
from benchmarks.quality import quality
from benchmarks.scaling import scaling
from benchmarks.searches import beams, neighbours
from benchmarks.serving import serving
from benchmarks.speech import speech
from benchmarks.translation import translation

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
click.Group(
    commands=[
        backends,
        beams,
        chart,
        compare,
        neighbours,
        quality,
        scaling,
        serving,
        serving_beside,
        serving_embeddings,
        speech,
        translation,
    ],
    context_settings={"show_default": True},
)()
