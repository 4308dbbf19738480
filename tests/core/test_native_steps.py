"""The searches in C give the tokens and scores of those in Python, bit for bit."""

import itertools
import math
import random
import time

import pytest

import tolka
from core.texts import words
from tolka.decoding import SearchOptions, make_search, rules
from tolka.decoding.request import Request
from tolka.engine import Runner
from tolka.errors import NumericalError
from tolka.plugin import registry
from tolka_backend_kit import native_steps
from tolka_backend_kit.search_record import SearchRecord

pytestmark = pytest.mark.usefixtures("schedulers")

FEW_WORDS = dict.fromkeys(range(4, 8), 6.0)
"""Random models then repeat themselves, but not always."""
SEARCHES = [
    {"beam_size": 1},
    {"beam_size": 2},
    {"beam_size": 4, "num_hypotheses": 3},
    {"beam_size": 3, "length_penalty": 0, "num_hypotheses": 2},
    {"beam_size": 3, "patience": 3, "num_hypotheses": 5},
    {"beam_size": 1, "sampling_topk": 0, "sampling_topp": 0.9, "sampling_temperature": 0.7},
    {"beam_size": 1, "sampling_topk": 9, "num_hypotheses": 4},
    {"beam_size": 1, "speculative_tokens": 5, "logit_bias": FEW_WORDS},
    {"beam_size": 1, "speculative_tokens": 3, "logit_bias": FEW_WORDS, "sampling_topk": 2},
]
RULES = [
    {"repetition_penalty": 1.3},
    {"repetition_penalty": 0.8},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 3},
    {"min_length": 20},
    {"suppress_sequences": [[f"t{i}"] for i in range(10, 90, 2)]},
    {"logit_bias": {4: 3.0, 5: 3.0, 6: -math.inf, 7: 2.5}},
    {"end_token": [f"t{i}" for i in range(4, 12)]},
    {"end_token": []},
    # These keep a request in Python, where it shares steps with the others.
    {"suppress_sequences": [["t4", "t5"]]},
    {"return_hidden_states": True},
    {"logits_processors": [lambda ids, logits: None]},
]


def start(model, text, max_length, min_length=0, **options):
    options |= {"asynchronous": True, "return_scores": True, "return_end_token": True}
    if isinstance(model, tolka.Translator):
        lengths = {"max_decoding_length": max_length, "min_decoding_length": min_length}
        return model.translate_batch([text], [text[: len(text) % 3]], **lengths, **options)[0]
    lengths = {"max_length": max_length, "min_length": min_length}
    shown = len(text) < 5
    return model.generate_batch([text], include_prompt_in_result=shown, **lengths, **options)[0]


def outcome(pending):
    result = pending.result()
    return getattr(result, "hypotheses", None) or result.sequences, result.scores


@pytest.fixture
def in_python(load, monkeypatch):
    def load_plain(*names):
        with monkeypatch.context() as patch:
            patch.delitem(registry().exports, "engines.native_steps")
            return load(*names)

    return load_plain


@pytest.fixture
def handed_back(monkeypatch):
    """For each search that native code has had, whether it ended there."""
    found, hand_back = [], SearchRecord.hand_back
    monkeypatch.setattr(SearchRecord, "hand_back", lambda *a: found.append(a[1]) or hand_back(*a))
    return found


@pytest.mark.parametrize(
    ("name", "megabytes"),
    [
        *((name, 100) for name in ("llama", "gpt2", "t5", "windowed", "mixed-windows", "longrope")),
        ("lfm2", 100),
        ("llama", 0.15),
        ("lfm2", 0.2),
        ("t5", 0.45),
        ("windowed", 0.06),
    ],
)
def test_random_requests_and_arrivals(load, in_python, handed_back, monkeypatch, name, megabytes):
    plain, draw = in_python(name), random.Random(f"{name}{megabytes}")
    monkeypatch.setenv("TOLKA_KV_CACHE_MB", str(megabytes))
    model = load(name)
    if megabytes < 100:
        loan, most = native_steps.NativeSteps._loan, itertools.cycle([9, 30, 0])
        monkeypatch.setattr(native_steps.NativeSteps, "_loan", lambda *a: min(loan(*a), next(most)))
    # Which searches reach native code depends on their arrivals, except for one that runs alone.
    for length in (5, 80):
        found, expected = (
            outcome(start(each, words(9, 0), length, beam_size=1, end_token=[]))
            for each in (model, plain)
        )
        assert found == expected
    assert any(handed_back)
    assert megabytes == 100 or not all(handed_back)
    for _ in range(9):
        calls = []
        for _ in range(draw.randint(1, 8)):
            options = {"max_length": draw.randint(21, 80), "seed": draw.randrange(99)}
            for more in (draw.choice(SEARCHES), *draw.sample(RULES, draw.randint(0, 3))):
                options |= more
            if "logits_processors" in options:
                options.pop("speculative_tokens", 0)
            calls.append((words(draw.randint(1, 40), draw.randrange(4)), options))
        expected, pending = [outcome(start(plain, text, **o)) for text, o in calls], []
        for text, options in calls:
            pending.append(start(model, text, **options))
            time.sleep(draw.choice([0, 0, 0.002]))
        assert list(map(outcome, pending)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 30, "num_hypotheses": 30, "end_token": [4, 5, 6, 7]},
        {"beam_size": 1, "sampling_topk": 0, "num_hypotheses": 40, "end_token": [], "seed": 1},
    ],
    ids=["more beams than tokens", "many draws"],
)
def test_wide_searches(load, in_python, handed_back, options):
    found, expected = (
        outcome(start(model, ["t5"], 40, **options))
        for model in (load("few-tokens"), in_python("few-tokens"))
    )
    assert found == expected
    assert handed_back


def test_the_slots_of_dropped_beams_are_used_again(load, in_python, schedulers):
    found, expected = (
        outcome(start(model, words(20, 0), 200, beam_size=8, end_token=[]))
        for model in (load("llama"), in_python("llama"))
    )
    assert found == expected
    own, plain = (len(pool._references) for s in schedulers for pool in s.caches.pools.values())
    assert own < plain / 2


def heard(model, seed):
    """A random search's result, and what its listener heard until it had enough."""
    draw, events = random.Random(seed), []
    options = SearchOptions(
        frozenset([draw.randrange(4, 40)]),
        draw.randint(5, 150),
        logit_bias=FEW_WORDS,
        sampling_topk=draw.choice([1, 3]),
        seed=seed,
        speculative_tokens=draw.choice([0, 4]),
        presence_penalty=draw.choice([0, 0.7, -0.3]),
        frequency_penalty=draw.choice([0, 0.1]),
    )
    enough = draw.randint(1, 200)
    task = make_search(
        [draw.randrange(4, 8) for _ in range(draw.randint(1, 30))],
        options,
        forced=[5, 6][: draw.randrange(3)],
        on_token=lambda event: events.append(event) or len(events) == enough,
    )
    task.shares_prefix = True
    return model.engine.submit([task], [0])[0].result(), events


@pytest.mark.parametrize("name", ["llama", "mixed-windows", "lfm2"])
def test_listeners_and_count_penalties(load, in_python, handed_back, name):
    model, plain = load(name), in_python(name)
    for seed in range(25):
        assert heard(model, seed) == heard(plain, seed)
    assert any(handed_back)


def test_a_stream_of_several_prompts_goes_step_by_step(load, handed_back):
    steps = load("llama").generate_tokens([words(9, 0), words(9, 1)], max_length=99, end_token=[])
    order = [(step.step, step.batch_id) for step in steps]
    assert order == [(step, index) for step in range(99) for index in (0, 1)]
    assert handed_back == [True, True]


@pytest.mark.parametrize("draft", [None, "llama"])
def test_drafts_are_those_of_python(load, in_python, handed_back, fed, draft):
    rows = []
    for model in (load("llama", draft), in_python("llama", draft)):
        options = {
            "speculative_tokens": 5,
            "end_token": [],
            "logit_bias": {} if draft else FEW_WORDS,
        }
        for seed in range(9):
            outcome(start(model, words(9, seed), 60, sampling_topk=2, seed=seed, **options))
        rows.append(fed(model))
    assert rows[0] == rows[1]
    assert set(rows[0]) >= ({2, 6} if draft else {1, 2, 6})
    assert handed_back == [True] * 9


@pytest.mark.parametrize(
    "rule",
    [rules.RepetitionPenalty(9), rules.NoRepeatNgram(1), rules.CountPenalty(9, 0)],
    ids=lambda rule: type(rule).__name__,
)
def test_a_rule_holds_when_it_is_not_from_the_options(load, in_python, rule):
    options = SearchOptions(frozenset(), 30, logit_bias=FEW_WORDS)
    found, expected = (
        model.engine.submit([make_search([9], options, rules=[rule])], [0])[0].result()
        for model in (load("llama"), in_python("llama"))
    )
    assert found == expected


def test_options_count_as_they_were_when_the_search_was_made(load):
    processors = [lambda ids, logits: logits.put(7, 1e6)]
    search = make_search([9], SearchOptions(frozenset(), 10, logits_processors=processors))
    processors.clear()
    assert load("llama").engine.submit([search], [0])[0].result()[0].tokens == [7] * 10


def test_a_token_without_logits_is_no_draft(load, in_python, handed_back):
    options = SearchOptions(
        frozenset(), 30, logit_bias=FEW_WORDS, repetition_penalty=1.1, speculative_tokens=4
    )
    request = Request([9], options, hints=[n for token in FEW_WORDS for n in (token, 500)])
    found, expected = (
        model.engine.submit([request.task()], [0])[0].result()
        for model in (load("llama"), in_python("llama"))
    )
    assert found == expected
    assert handed_back == [True]


@pytest.mark.parametrize("options", [{}, {"speculative_tokens": 4}, {"callback": lambda _: None}])
def test_a_lone_request_leaves_python_for_many_steps(load, monkeypatch, options):
    runs, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *a: runs.append(a[1]) or run(*a))
    [tokens], _ = outcome(start(load("llama"), words(9, 0), 200, end_token=[], **options))
    assert len(tokens) == 200
    assert runs == ["decoder"]


def test_a_row_of_nan_fails_only_its_request(load, monkeypatch):
    model, run = load("llama"), Runner.run
    expected = outcome(start(model, words(9, 0), 300, end_token=[]))

    def spoiled(self, name, inputs, *arguments):
        outputs = run(self, name, inputs, *arguments)
        if (
            "sample_log_probs" in outputs
            and len(inputs["ids"]) <= 2
            and inputs["positions"][0] > 20
        ):
            outputs["sample_log_probs"][:] = math.nan
        return outputs

    monkeypatch.setattr(Runner, "run", spoiled)
    monkeypatch.setattr(native_steps, "plain_step", lambda *_: None)
    broken = start(model, words(7, 1), 300, end_token=[], sampling_topk=0)
    assert outcome(start(model, words(9, 0), 300, end_token=[])) == expected
    with pytest.raises(NumericalError):
        broken.result()


@pytest.mark.parametrize(("name", "last"), [("llama", 1), ("lfm2", 2)])
def test_nan_after_a_listeners_end_spoils_no_prefix(load, in_python, monkeypatch, name, last):
    model, plain, run = load(name), in_python(name), native_steps.NativeSteps.run
    options, prompt = SearchOptions(frozenset(), 20), list(range(4, 24))

    def second_step_breaks(self):
        run(self)
        outputs = self._runner.run(
            "decoder", self._prepare(0, 0), self._outputs, dict.fromkeys(self._outputs, 1)
        )
        outputs["top_log_probs"][:] = math.nan
        self.read(outputs, 0)

    def result(model, prompt, **more):
        task = Request(prompt, options, shares_prefix=True, **more).task()
        return model.engine.submit([task], [0])[0].result()

    with monkeypatch.context() as patch:
        patch.setattr(native_steps, "plain_step", lambda *_: None)
        patch.setattr(native_steps.NativeSteps, "run", second_step_breaks)
        [ended] = result(model, prompt, on_token=lambda event: event.step == last)
    longer = [*prompt, *ended.tokens, 5]
    assert result(model, longer) == result(plain, longer)
