"""Tasks with their own options share steps, and none changes another's result."""

import threading

import pytest

import tolka
from core.texts import words
from tolka.engine.sequence import SequenceGroup

pytestmark = pytest.mark.usefixtures("schedulers")


def mixed_calls(model):
    """Calls that differ in prompt, search and length, as functions of extra arguments."""
    searches = [{}, {"beam_size": 3}, {"beam_size": 1, "sampling_topk": 0, "seed": 5}]
    for index in range(12):
        tokens, options = [words(1 + 7 * index, index)], searches[index % 3] | {"end_token": []}
        if isinstance(model, tolka.Translator):
            yield model.translate_batch, tokens, options | {"max_decoding_length": 90 - 5 * index}
        else:
            options |= {"max_length": 10 + 3 * index, "include_prompt_in_result": False}
            yield model.generate_batch, tokens, options | {"static_prompt": words(20, index % 2)}


def alone_and_together(model, *, start_at_once=False):
    calls = [(call, tokens, {**o, "return_scores": True}) for call, tokens, o in mixed_calls(model)]
    alone = [call(tokens, **options)[0] for call, tokens, options in calls]
    queued = threading.Event()
    if start_at_once:
        model.engine.submit([lambda _: queued.wait(60)], [0])
    pending = [call(tokens, **options, asynchronous=True)[0] for call, tokens, options in calls]
    queued.set()
    return alone, [result.result() for result in pending]


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("name", ["llama", "t5", "windowed", "lfm2"])
def test_requests_that_join_a_running_batch_get_their_own_results(load, name, workers):
    alone, together = alone_and_together(load(name, inter_threads=workers))
    assert together == alone


@pytest.mark.parametrize(
    ("name", "megabytes"), [("llama", "0.08"), ("t5", "0.35"), ("lfm2", "0.08"), ("lfm2", "0.06")]
)
def test_a_full_cache_delays_requests_and_changes_no_result(load, monkeypatch, name, megabytes):
    expected, _ = alone_and_together(load(name))
    preempted, preempt = [], SequenceGroup.preempt
    monkeypatch.setattr(
        SequenceGroup, "preempt", lambda self: (preempted.append(self), preempt(self))
    )
    monkeypatch.setenv("TOLKA_KV_CACHE_MB", megabytes)
    assert alone_and_together(load(name), start_at_once=True) == (expected, expected)
    assert preempted


def test_preempted_beams_need_no_more_room_than_before(load, fed, monkeypatch):
    prompts = [words(100, 0), words(100, 1)]
    options = {"beam_size": 4, "max_length": 30, "end_token": [], "include_prompt_in_result": False}
    expected = load("llama").generate_batch(prompts, **options)
    monkeypatch.setenv("TOLKA_KV_CACHE_MB", "0.075")  # 304 entries; each request takes 216.
    model = load("llama")
    assert model.generate_batch(prompts, **options) == expected
    assert sum(fed(model)) > 2 * 216


def test_a_prompt_waits_until_all_of_it_fits(load, fed, monkeypatch):
    monkeypatch.setenv("TOLKA_KV_CACHE_MB", "0.25")  # 1,024 entries.
    model = load("llama")
    options = {"max_length": 400, "end_token": [], "include_prompt_in_result": False}
    model.generate_batch([words(600, 0), words(599, 1)], **options)
    assert sum(fed(model)) == 999 + 998


def test_a_request_too_large_for_the_cache_fails_alone(load, monkeypatch):
    monkeypatch.setenv("TOLKA_KV_CACHE_MB", "0.04")
    model = load("llama")
    expected = model.score_batch([words(30, 0)])
    large, small = model.score_batch([words(600, 1), words(30, 0)], asynchronous=True)
    with pytest.raises(MemoryError, match="cache is full"):
        large.result()
    assert [small.result()] == expected


def test_a_window_keeps_the_cache_bounded(load, monkeypatch):
    monkeypatch.setenv("TOLKA_KV_CACHE_MB", "0.02")
    model = load("windowed")
    [result] = model.generate_batch([["t5"]], max_length=1000, end_token=[])
    assert len(result.sequences[0]) == 1001


def test_running_past_the_position_table_fails_alone(load):
    model = load("gpt2")
    long, short = model.generate_batch(
        [words(630, 0), words(3, 1)],
        max_length=30,
        end_token=[],
        include_prompt_in_result=False,
        asynchronous=True,
    )
    with pytest.raises(RuntimeError, match="No position encodings are defined"):
        long.result()
    assert len(short.result().sequences[0]) == 30


@pytest.mark.parametrize(("compute_type", "tokens"), [("float32", 256), ("int8", 400)])
def test_the_bound_counts_the_bytes_that_entries_really_take(
    load, monkeypatch, compute_type, tokens
):
    # A token has 64 numbers. In int16 it has 8 float32 scales too, which makes 160 bytes.
    monkeypatch.setenv("TOLKA_KV_CACHE_MB", "0.0625")
    with pytest.raises(MemoryError, match=f"full, at {tokens} tokens"):
        load("llama", compute_type=compute_type).score_batch([words(600, 1)])
