"""Speculative decoding takes fewer steps to the plain result, bit for bit."""

import random
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import hub
import tolka
from core.texts import words
from tolka.engine.lookup import _Text
from tolka.engine.sequence import SequenceGroup
from tolka.plugin import registry
from tolka_cli.main import cli

pytestmark = pytest.mark.usefixtures("schedulers")

RULES = [
    {"repetition_penalty": 1.3},
    {"no_repeat_ngram_size": 3},
    {"suppress_sequences": [["t4", "t5"], ["t6", "t6", "t6"]]},
    {"sampling_topk": 3, "seed": 7},
    {"end_token": ["t5"], "min_length": 12},
    {"return_logits_vocab": True, "return_hidden_states": True},
]
FEW_WORDS = dict.fromkeys(range(4, 8), 6.0)
"""Random models then repeat themselves, but not always."""


def start(model, text, *, max_length, min_length=0, **options):
    options = {"end_token": [], "beam_size": 1, "return_scores": True} | options
    if isinstance(model, tolka.Translator):
        options |= {"max_decoding_length": max_length, "min_decoding_length": min_length}
        options |= {"return_attention": True}
        return model.translate_batch([text], asynchronous=True, **options)[0]
    options |= {"max_length": max_length, "min_length": min_length}
    options |= {"include_prompt_in_result": False, "cache_static_prompt": False}
    return model.generate_batch([text], asynchronous=True, **options)[0]


def values(pending):
    result = pending.result()
    arrays = {
        name: np.array(getattr(result, name)).tolist() for name in ("logits", "hidden_states")
    }
    return {name: getattr(result, name) for name in result.__dataclass_fields__} | arrays


@pytest.mark.parametrize(
    ("name", "draft", "megabytes"),
    [
        *[(name, None, 100) for name in ("llama", "windowed", "mixed-windows", "longrope", "t5")],
        ("lfm2", None, 100),
        ("lfm2", None, 0.03),
        ("lfm2", "llama", 100),
        ("llama", "lfm2", 100),
        ("llama", None, 0.04),
        ("llama", "windowed", 100),
        ("llama", "windowed", 0.05),
        ("llama", "30-positions", 100),
        ("llama", "more-tokens", 100),
        ("windowed", "llama", 100),
        ("longrope", "longrope", 100),
        ("t5", "like-t5", 100),
    ],
)
def test_random_requests_get_the_plain_results(load, monkeypatch, name, draft, megabytes):
    plain, draw = load(name), random.Random(f"{name}{draft}{megabytes}")
    monkeypatch.setenv("TOLKA_KV_CACHE_MB", str(megabytes))
    native, rounds, settle = load(name, draft), [], SequenceGroup.accept_draft_tokens
    monkeypatch.delitem(registry().exports, "engines.native_steps")
    in_python = load(name, draft)

    def recorded(self, count):
        rounds.append((count, len(self.draft_tokens)))
        settle(self, count)

    monkeypatch.setattr(SequenceGroup, "accept_draft_tokens", recorded)
    for _ in range(6):
        calls = []
        for _ in range(draw.randint(1, 4)):
            options = {"max_length": draw.randint(12, 60)}
            options |= {"logit_bias": FEW_WORDS} if draw.random() < (0.3 if draft else 0.9) else {}
            for rule in draw.sample(RULES, draw.randint(0, 3)):
                options |= rule
            calls.append((words(draw.randint(1, 40), draw.random(), kinds=4), options))
        expected = [values(start(plain, text, **options)) for text, options in calls]
        calls = [(text, o | {"speculative_tokens": draw.randint(1, 12)}) for text, o in calls]
        for model in (native, in_python):
            pending = [start(model, text, **options) for text, options in calls]
            assert list(map(values, pending)) == expected
    assert any(right for right, _ in rounds)
    assert any(right < drafted for right, drafted in rounds)


@pytest.mark.parametrize("name", ["llama", "windowed", "t5", "lfm2"])
def test_a_perfect_draft_gives_five_tokens_a_step(load, fed, name):
    model = load(name, draft=name)
    expected = start(model, words(7, 0), max_length=41, speculative_tokens=0).result()
    assert len(fed(model)) == 41
    assert start(model, words(7, 0), max_length=41).result() == expected
    assert fed(model)[1:] == [5] * 8


def test_draft_tokens_stop_at_the_end_of_the_position_table(load):
    model, options = load("30-positions", draft="30-positions"), {"speculative_tokens": 9}
    assert len(start(model, words(7, 0), max_length=24, **options).result().sequences[0]) == 24
    with pytest.raises(RuntimeError, match=r"No position encodings .* position 30"):
        start(model, words(7, 0), max_length=25, **options).result()


def test_a_translator_drafts_from_its_source(load, fed):
    model, text = load("t5"), [f"t{i}" for i in range(4, 34)]
    options = {"logit_bias": {token: 99.0 * (40 - i) for i, token in enumerate(text)}}
    options |= {"no_repeat_ngram_size": 1, "max_length": 30, "speculative_tokens": 8}
    assert start(model, text, **options).result().hypotheses == [text]
    assert fed(model) == [1, 2, 4, 8, 9, 6]
    assert start(model, text[::-1], **options).result().hypotheses == [text]
    assert len(fed(model)) == 30


def test_a_callback_hears_each_token_once_and_can_stop_among_the_draft_tokens(load):
    model = load("llama", draft="llama")

    def heard(count):
        steps = []
        options = {"callback": lambda step: steps.append(step) or step.step == 13}
        result = start(model, words(7, 0), max_length=40, speculative_tokens=count, **options)
        return result.result(), steps

    assert heard(8) == heard(0)
    assert len(heard(8)[1]) == 14


@pytest.mark.parametrize(
    ("text", "limit", "expected"),
    [
        ("abcd", 4, ""),
        ("abcda", 4, "b"),
        ("abcdefg abc", 8, "def"),
        ("abcdefg abc", 2, "de"),
        ("abcXY bcZZ abc", 2, "XY"),
        ("abababab", 5, "ababa"),
    ],
)
def test_lookup_continues_the_longest_match(text, limit, expected):
    assert bytes(_Text(text.encode()).continuation(limit)).decode() == expected


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 2},
        {"num_hypotheses": 2, "sampling_topk": 0},
        {"logits_processors": [lambda ids, logits: None]},
        {"return_alternatives": True, "num_hypotheses": 2},
    ],
)
def test_searches_that_cannot_speculate(load, options):
    model, options = load("llama", draft="windowed"), options | {"max_length": 9, "seed": 1}
    with pytest.raises(ValueError, match="speculative_tokens"):
        start(model, ["t5"], speculative_tokens=2, **options).result()
    expected = start(load("llama"), ["t5"], **options).result()
    assert start(model, ["t5"], **options).result() == expected


@pytest.mark.parametrize(
    ("draft", "problem"), [("t5", "only one of them has an encoder"), ("few-tokens", "differ")]
)
def test_an_unfit_draft_is_refused(load, draft, problem):
    with pytest.raises(ValueError, match=problem):
        load("llama", draft)


def test_the_draft_is_loaded_again_with_its_model(load, fed):
    model = load("llama", draft="llama")
    model.unload_model()
    model.load_model()
    start(model, words(7, 0), max_length=11).result()
    assert fed(model) == [7, 5, 5]


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_text_api(paths, fed, name):
    model, options = tolka.load(paths[name]), {"max_tokens": 40, "min_tokens": 40}
    write = model.translate if name == "t5" else model.generate
    expected, _ = write("t5 t6", beam_size=1, logit_bias={4: 99}, **options), fed(model.model)
    assert write("t5 t6", speculative_tokens=8, logit_bias={4: 99}, **options) == expected
    assert len(fed(model.model)) < 10


@pytest.mark.parametrize(("command", "name"), [("generate", "llama"), ("translate", "t5")])
def test_command_line(paths, schedulers, command, name):
    def output(*flags):
        arguments = [command, paths[name], "t5 t6", "--max-tokens", 30, "--min-tokens", 30, *flags]
        result = CliRunner().invoke(cli, list(map(str, arguments)))
        return result.exit_code, result.stdout

    expected = output("--beam-size", 1)
    assert (expected[0], len(expected[1].split())) == (0, 30)
    assert output("--speculative-tokens", 4) == output("--draft-model", paths[name]) == expected
    assert len(schedulers) == 4
    assert output("--draft-model", paths[name], "--beam-size", 2)[0]


@pytest.mark.hub
def test_the_manuals_example(capsys, fed):
    hub.hub_folder(hub.SMOL)
    page = (Path(__file__).parents[2] / "docs" / "speculation.md").read_text("utf-8")
    exec(page.split("```python")[1].partition("```")[0], names := {})
    model, text = names["model"], names["text"]
    steps = len(fed(model.model))
    plain = model.chat(f"Repeat the following text exactly.\n\n{text}")
    assert capsys.readouterr().out == f"{plain}\n"
    assert text in plain
    assert steps < len(fed(model.model)) / 2
