"""One example of a language model: from its prompt to a request, and back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import cast

from tolka.checks import Batch, Tokens, checked, is_list_of
from tolka.decoding import Hypothesis, SearchOptions
from tolka.decoding.call import Call
from tolka.decoding.stream import EventStream
from tolka.engine.examples import Example
from tolka_ct2.reporting import Report
from tolka_ct2.results import GenerationResult


def generation_example(
    call: Call, report: Report, prompts: Batch, includes_prompt: bool, index: int
) -> Example[GenerationResult]:
    vocabulary, listener = call.vocabulary, report.listener(index)
    ids, shown = vocabulary.to_ids(prompts[index]), []
    if includes_prompt:
        request = call.generation(ids[:1], ids[1:], listener)
        if ids[0] != vocabulary.find(vocabulary.bos):
            shown = ids[:1]
    else:
        request = call.generation(ids, (), listener)
    return Example(request.task(), len(ids), partial(_generated, call.options, report, shown))


def _generated(
    options: SearchOptions, report: Report, shown: list[int], hypotheses: Sequence[Hypothesis]
) -> GenerationResult:
    ends = () if report.end_token else options.end_tokens
    ids = [shown + hypothesis.without(ends) for hypothesis in hypotheses]
    texts = [report.vocabulary.to_tokens(sequence) for sequence in ids]
    return GenerationResult(texts, ids, **report.extras(hypotheses))


@checked
def generation_stream(call: Call, report: Report, prompt: Batch) -> EventStream:
    prompts = enumerate(map(call.vocabulary.to_ids, prompt))
    return call.stream([call.generation(ids, (), report.listener(i)) for i, ids in prompts])


def as_batch(prompt: Tokens | Batch) -> Batch:
    return cast(Batch, [prompt] if is_list_of(str, prompt) and len(prompt) > 0 else prompt)
