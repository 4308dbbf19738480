"""Callers take turns, examples are made as there is room, and cancelling stops a whole call."""

import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import pytest

from core.texts import words
from tolka.decoding import Scoring
from tolka.engine import Runner, pacing
from tolka.engine.cancellation import Cancellation
from tolka.engine.examples import WINDOW, Example, run_examples
from tolka.engine.jobs import EncodeRequest
from tolka.engine.scheduler import Scheduler
from tolka_backend_kit import native_steps

LONG = {"max_length": 300, "end_token": [], "include_prompt_in_result": False}


class Steps:
    """Counts the scheduler's steps, and holds the worker before the third until `resume`."""

    def __init__(self, monkeypatch):
        self.count, self.held, self.resume = 0, threading.Event(), threading.Event()
        step = Scheduler.step

        def counted(scheduler):
            self.count += 1
            if self.count == 3:
                self.held.set()
                assert self.resume.wait(60)
            step(scheduler)

        monkeypatch.setattr(Scheduler, "step", counted)


def generate(model, prompts, **options):
    return model.generate_batch(prompts, asynchronous=True, **LONG | options)


LARGE = {
    "many lines": lambda m: generate(m, [words(4, i) for i in range(500)], max_batch_size=32),
    "no batch size": lambda m: generate(m, [words(4, i) for i in range(500)]),
    "many samples": lambda m: [
        generate(m, [words(4, i)], num_hypotheses=128, sampling_topk=0)[0] for i in range(2)
    ],
    "long prompts": lambda m: generate(m, [words(600, i) for i in range(40)]),
    "short prompts": lambda m: generate(m, [words(20, i) for i in range(256)]),
    "one long prompt": lambda m: generate(m, [words(6000, 0)]),
}


@pytest.mark.parametrize("large", LARGE)
def test_a_small_call_gets_its_first_token_within_a_few_steps(load, monkeypatch, large):
    model, steps, first = load("llama", max_queued_batches=0), Steps(monkeypatch), []
    pending = LARGE[large](model)
    assert steps.held.wait(60)

    def note(_):
        first.append((steps.count, all(each.done() for each in pending)))

    [result] = generate(model, [words(30, 99)], max_batch_size=32, max_length=2, callback=note)
    steps.resume.set()
    result.result()
    count, has_large_ended = first[0]
    assert count <= 3 + 2
    assert not has_large_ended
    for each in pending:
        each.cancel()


@pytest.mark.parametrize(("fixed_cost", "shared"), [(1, range(1, 4)), (1000, range(34, 41))])
@pytest.mark.parametrize("in_python", [False, True])
def test_a_small_call_gets_its_own_steps_if_they_are_faster(
    load, monkeypatch, fixed_cost, shared, in_python
):
    """The clock counts a fixed cost for each step, and one for each hypothesis in it."""
    model, sizes, decode = load("llama"), [], Scheduler._decode

    def counted(scheduler, batch, native):
        sizes.append(len(scheduler) - len(scheduler._resting))
        decode(scheduler, batch, native)

    prompts = [words(4, i) for i in range(64)]
    small = {"max_length": 40, "callback": (lambda _: None) if in_python else None}
    calls = (prompts, {"max_length": 60}), ([words(4, 99)], small)
    expected = [r.result().sequences for p, o in calls for r in generate(model, p, **o)]
    monkeypatch.setattr(native_steps, "SECONDS_PER_CALL", 0)
    monkeypatch.setattr(pacing, "perf_counter", lambda: sum(sizes) + fixed_cost * len(sizes))
    monkeypatch.setattr(Scheduler, "_decode", counted)
    steps = Steps(monkeypatch)
    pending = generate(model, prompts, max_length=60)
    assert steps.held.wait(60)
    pending += generate(model, [words(4, 99)], **small)
    steps.resume.set()
    assert [result.result().sequences for result in pending] == expected
    assert sizes.count(65) in shared


def test_a_wide_request_with_a_small_batch_size_is_not_starved(load, monkeypatch):
    model, steps, cancelled = load("llama"), Steps(monkeypatch), Future()
    pending = LARGE["many lines"](model)
    assert steps.held.wait(60)
    options = {"max_length": 2, "num_hypotheses": 130, "sampling_topk": 0, "max_batch_size": 4}
    [wide] = generate(model, [words(4, 0)], **options)
    wide.add_done_callback(lambda _: cancelled.set_result(sum(each.cancel() for each in pending)))
    steps.resume.set()
    wide.result()
    assert cancelled.result(60) > 100


def test_an_iterable_does_not_compete_with_itself(load, fed):
    model = load("llama")
    list(model.generate_iterable([["t5"]] * 200, max_batch_size=4, **LONG | {"max_length": 5}))
    assert max(fed(model)) == 4


def test_two_large_calls_share_the_room(load, fed, monkeypatch):
    model, order, steps = load("llama"), [], Steps(monkeypatch)
    options = {"max_batch_size": 8, "max_length": 5}
    calls = [generate(model, [words(3, i) for i in range(200)], **options) for _ in range(2)]
    for number, call in enumerate(calls):
        for result in call:
            result.add_done_callback(lambda _, number=number: order.append(number))
    steps.resume.set()
    for result in calls[0] + calls[1]:
        result.result()
    assert 80 <= order[:200].count(1) <= 120
    assert max(fed(model)) <= 3 * (8 + 4)


def test_examples_are_made_as_there_is_room_and_cancelling_stops_that(load):
    engine, made, cancellation = load("llama").engine, [], Cancellation()

    def examples():
        while True:
            made.append(None)
            yield Example(Scoring([5, 6, 7]), 3, len)

    def read():
        for count, _ in enumerate(run_examples(engine, examples())):
            assert len(made) <= count + 2 * WINDOW
            if count == 10:
                cancellation.cancel()

    with pytest.raises(CancelledError):
        cancellation.run(read)
    assert len(made) <= 3 * WINDOW
    assert engine.active_batches == 0


def test_small_encodings_share_a_run_and_fail_alone(load):
    engine, runs, gate = load("t5").engine, [], threading.Event()

    def read(runner, sequences):
        assert isinstance(runner, Runner)
        runs.append(len(sequences))
        return [10 // sequence["ids"][0] for sequence in sequences]

    def outcomes(firsts):
        gate.clear()
        engine.submit([lambda _: gate.wait(60)], [0])
        futures = [engine.submit([EncodeRequest([{"ids": [i] * 8}], read)], [0])[0] for i in firsts]
        gate.set()
        return [type(future.exception() or future.result()[0]) for future in futures]

    assert outcomes([1] * 100) == [int] * 100
    assert runs == [64, 36]
    assert outcomes([1, 0, 2]) == [int, ZeroDivisionError, int]


def test_concurrent_calls_get_their_own_results(load):
    model = load("llama", max_queued_batches=0, inter_threads=2)
    batches = [[words(2 + (i * j) % 30, i + j) for j in range(1 + i % 7)] for i in range(40)]
    with ThreadPoolExecutor(20) as pool:
        together = list(pool.map(lambda batch: model.score_batch(batch, max_batch_size=2), batches))
    assert together == [model.score_batch(batch) for batch in batches]
