import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tolka
from converters.frameworks.real.corpus import WORDS, check_sums, flags, sentences, write_corpus
from tolka.engine import read_checkpoint
from tolka_converters.vocabulary_map import vocabulary_map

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


STUDENT = {
    "transformer-decoder-autoreg": "rnn",
    "dec-cell": "ssru",
    "transformer-ffn-activation": "relu",
    "tied-embeddings-all": True,
}


def _scramble(path):
    """A model that is hardly trained would only write the end token."""
    arrays, random = dict(np.load(path)), np.random.default_rng(0)
    for values in arrays.values():
        if values.dtype == np.float32:
            values += random.normal(0, 0.2, values.shape)
    np.savez(path, **arrays)


def marian(*arguments):
    subprocess.run([sys.executable, "-m", "pymarian", *arguments], check=True)


def run_marian(vocabularies, options):
    data = ["-t", "train.src", "train.tgt", "--valid-sets", "test.src", "test.tgt"]
    marian(*flags(TINY | options), *data, "-v", *vocabularies)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Writes model.npz, and returns its vocabularies."""
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path)

    def run(options):
        is_tied = options.get("tied-embeddings-all") is True
        vocabularies = ["both.yml"] * 2 if is_tied else ["s.yml", "t.yml"]
        run_marian(vocabularies, options)
        _scramble("model.npz")
        return vocabularies

    return run


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transformer-ffn-activation": "gelu", "tied-embeddings": True},
        {"transformer-postprocess-emb": "nd"},
        {"transformer-train-position-embeddings": True, "transformer-ffn-activation": "relu"},
        {"tied-embeddings-all": True, "output-omit-bias": True},
        STUDENT,
    ],
    ids=["plain", "gelu", "embedding-norm", "learned-positions", "tied", "ssru"],
)
def test_scores_of_marians_translations(train, options):
    check_translations("model.npz", train(options))


def translate(model, vocabularies, **options):
    """Marian's greedy translations, and their log-probabilities."""
    translator = pymarian.Translator(
        models=model,
        vocabs=vocabularies,
        beam_size=1,
        n_best=True,
        cpu_threads=1,
        workspace=100,
        **options,
    )
    lines = [translator.translate(" ".join(source)).split("|||") for source in sentences("src")]
    return [line[1].split() for line in lines], [float(line[-1]) for line in lines]


def check_translations(model, vocabularies):
    targets, expected = translate(model, vocabularies)
    scores = tolka.Translator(model, compute_type="float32").score_batch(sentences("src"), targets)
    for source, score in zip(sentences("src"), scores, strict=True):
        # Marian stops at three times the source's length, without an end token.
        del score.log_probs[3 * (len(source) + 1) :]
    check_sums(scores, expected)


@pytest.mark.parametrize(
    ("gemm_type", "options"),
    [("float32", {}), ("intgemm8", {}), ("intgemm16", {"tied-embeddings-all": "false"})],
)
def test_binary_models_hold_the_weights_of_the_npz(train, gemm_type, options):
    vocabularies = train(STUDENT | options | {"dim-emb": 64, "transformer-dim-ffn": 128})
    marian("convert", "-f", "model.npz", "-t", "small.bin", "-g", gemm_type)
    Path("decoder.yml").write_text(f"vocabs: {vocabularies}")
    exact, found = (dict(read_checkpoint(n).weights.items()) for n in ("model.npz", "small.bin"))
    assert exact.keys() == found.keys()
    for name, weight in exact.items():
        step = abs(weight.array()).max() / 127 * (gemm_type != "float32")
        np.testing.assert_allclose(found[name].array(), weight.array(), atol=0.51 * step)
    if gemm_type == "float32":
        check_translations("small.bin", vocabularies)


def test_shortlists_allow_what_marians_do(train):
    vocabularies, chance = train(STUDENT), random.Random(0)
    lines = [
        f"{target} {source} {chance.choice([0.01, 0.2, 0.3, 0.4])}\n"
        for source in [*WORDS["src"], "NULL", "</s>"]
        for target in chance.sample([*WORDS["tgt"], "NULL"], 5)
    ]
    Path("lex.s2t").write_text("".join(lines))
    limits = ["3", "2", "0.25"]
    marian("convert", "-s", "lex.s2t", *limits, "-d", "lex.bin", "-V", *vocabularies)
    for shortlist in (["lex.s2t", *limits], ["lex.bin", "false"]):
        Path("model.npz.decoder.yml").write_text(f"vocabs: {vocabularies}\nshortlist: {shortlist}")
        model = tolka.Translator("model.npz", compute_type="float32")
        vocabulary = model.engine.checkpoint.vocabulary
        expected = translate("model.npz", vocabularies, shortlist=shortlist)
        for source, target, score in zip(sentences("src"), *expected, strict=True):
            allowed = set(vocabulary_map(model.engine.checkpoint).candidates(source))
            # Marian fills its list up to a multiple of 8.
            filling = [i for i in range(len(vocabulary)) if i not in allowed][: -len(allowed) % 8]
            banned = set(range(len(vocabulary))) - {*allowed, *filling}
            [result] = model.translate_batch(
                [source],
                [target],
                beam_size=1,
                min_decoding_length=0,
                max_decoding_length=min(len(target) + 1, 3 * (len(source) + 1)),
                return_logits_vocab=True,
            )
            logits = np.array(result.logits[0])
            logits[:, list(banned)] = -np.inf
            ids = vocabulary.to_ids([*target, "</s>"])[: len(logits)]
            chosen = logits[range(len(ids)), ids] - np.logaddexp.reduce(logits, axis=1)
            assert chosen.sum() == pytest.approx(score, abs=5e-4)


def test_pre_norm_against_marians_validation(train):
    """Marian's step-by-step decoding of such a model departs from its own training."""
    vocabularies = train(PRE_NORM)
    again = {"model": "again.npz", "pretrained-model": "model.npz", "learn-rate": 0}
    validation = {"valid-metrics": "cross-entropy", "valid-freq": "1u", "valid-log": "valid.log"}
    run_marian(vocabularies, PRE_NORM | again | validation)
    expected = float(re.search(r"cross-entropy : ([\d.]+)", Path("valid.log").read_text())[1])
    translator = tolka.Translator("model.npz", compute_type="float32")
    scores = translator.score_batch(sentences("src"), sentences("tgt"))
    assert -np.mean([sum(score.log_probs) for score in scores]) == pytest.approx(expected, abs=5e-4)
