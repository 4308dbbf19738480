import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tolka
from frameworks.real.corpus import check_sums, flags, sentences, write_corpus

pymarian = pytest.importorskip("pymarian")

TINY = {
    "type": "transformer",
    "model": "model.npz",
    "dim-emb": 16,
    "transformer-heads": 2,
    "transformer-dim-ffn": 32,
    "enc-depth": 2,
    "dec-depth": 2,
    "after": "1u",
    "mini-batch": 4,
    "cpu-threads": 1,
    "workspace": 100,
    "seed": 1,
}
PRE_NORM = {
    "transformer-preprocess": "n",
    "transformer-postprocess": "da",
    "transformer-postprocess-top": "n",
}


def _scramble(path):
    """A model that is hardly trained would only write the end token."""
    arrays, random = dict(np.load(path)), np.random.default_rng(0)
    for values in arrays.values():
        if values.dtype == np.float32:
            values += random.normal(0, 0.2, values.shape)
    np.savez(path, **arrays)


@pytest.mark.parametrize(
    "options",
    [
        {},
        PRE_NORM,
        {"transformer-ffn-activation": "gelu", "tied-embeddings": True},
        {"transformer-postprocess-emb": "nd"},
        {"transformer-train-position-embeddings": True, "transformer-ffn-activation": "relu"},
        {"tied-embeddings-all": True, "output-omit-bias": True},
    ],
    ids=["plain", "pre-norm", "gelu", "embedding-norm", "learned-positions", "tied"],
)
def test_scores_of_marians_translations(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path)
    vocabularies = ["both.yml"] * 2 if "tied-embeddings-all" in options else ["s.yml", "t.yml"]
    command = [Path(sys.executable).with_name("pymarian"), *flags(TINY | options)]
    subprocess.run([*command, "-t", "train.src", "train.tgt", "-v", *vocabularies], check=True)
    _scramble("model.npz")
    translator = pymarian.Translator(
        models="model.npz",
        vocabs=vocabularies,
        beam_size=1,
        n_best=True,
        cpu_threads=1,
        workspace=100,
    )
    lines = [translator.translate(" ".join(source)).split("|||") for source in sentences("src")]
    targets = [line[1].split() for line in lines]
    scores = tolka.Translator(".", compute_type="float32").score_batch(sentences("src"), targets)
    for source, score in zip(sentences("src"), scores, strict=True):
        # Marian stops at three times the source's length, without an end token.
        del score.log_probs[3 * (len(source) + 1) :]
    check_sums(scores, [float(line[-1]) for line in lines])
