"""Models that read text and write none: embeddings, classes, relevance and answers."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, product
from numbers import Integral
from typing import Any, ClassVar, overload

import numpy as np

from tolka import Encoder, Generator, Translator
from tolka.checkpoint import Checkpoint
from tolka.engine import Model
from tolka.errors import ModelError
from tolka.lazy import cached_property
from tolka.spec.readout import Pooling, Readout
from tolka_text._encoder_answers import ANSWER_LABELS, Answer, answers
from tolka_text._encoder_entailment import (
    DEFAULT_TEMPLATE,
    entailment_classes,
    hypotheses,
    label_scores,
)
from tolka_text._encoder_inputs import ChatInputs, Inputs
from tolka_text._encoder_readout import POOLINGS, Floats, Reading
from tolka_text._encoder_results import Label, Ranked, sigmoid, softmax, spans
from tolka_text._encoder_settings import EncodingSettings, unit_length
from tolka_text._encoder_windows import token_logits
from tolka_text._model import TextModel, as_list

_log = logging.getLogger("tolka")


def _token_model(checkpoint: Checkpoint, **options: Any) -> Model:
    if not checkpoint.spec.decoder:
        return Encoder(checkpoint, **options)
    return (Translator if checkpoint.spec.encoder else Generator)(checkpoint, **options)


class TextEncoder(TextModel[Model]):
    """Every method takes `max_tokens`, which defaults to the model's own limit, and `truncate`.

    A longer input is cut with a warning, or is an error with `truncate=False`.
    """

    _model_class: ClassVar[Any] = staticmethod(_token_model)
    _warned_of_head = False

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        tokenizer: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        files = checkpoint.files
        # A bare SentencePiece model would leave out the tokens that frame an input.
        is_bare = files.has("spm.model") and not files.has("tokenizer.json")
        if is_bare and checkpoint.family.name == "deberta-v2" and not tokenizer:
            raise ModelError(
                f"The model '{files.label}' lacks tokenizer.json. Write one with Transformers' "
                "AutoTokenizer and save_pretrained, and name its folder with tokenizer=."
            )
        super().__init__(checkpoint, tokenizer=tokenizer, **options)

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes, in the order of `logits`. A model without a classification head has none."""
        return self.checkpoint.spec.labels

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        pooling: Pooling | None = None,
        normalize: bool = False,
        dimensions: int | None = None,
        **limits: Any,
    ) -> Floats:
        """A vector for a text, or a row for each of several, by the model's own pooling.

        A model that has none takes `pooling`, by default the mean. `prompt`, or the model's prompt
        of that name, goes before each text. The first `dimensions` values are kept, and `normalize`
        then scales them to length 1.
        """
        if prompt is not None and prompt_name is not None:
            raise ValueError("Give a prompt or a prompt's name, not both")
        prompt = self._settings.prompt(prompt_name) if prompt is None else prompt
        readout = self._embedder(pooling)
        inputs, skip = self._inputs(**limits), 0
        if prompt and not readout.pools_prompt:
            skip = len(inputs.fitted(prompt).ids) - len(self.tokenizer.frame[1])
        reading = Reading(self.model.engine, "embedder", readout.pooling, skip)
        dimensions = _checked("dimensions", dimensions, reading.width) or self._settings.dimensions
        rows = _read(reading, inputs, ([prompt + text] for text in as_list(texts)))
        vectors = np.ascontiguousarray(rows[:, : dimensions or None])
        vectors = unit_length(vectors) if normalize else vectors
        return vectors[0] if isinstance(texts, str) else vectors

    @overload
    def classify(self, texts: str, pairs: str | None = None, **options: Any) -> list[Label]: ...
    @overload
    def classify(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None, **options: Any
    ) -> list[list[Label]]: ...
    def classify(
        self,
        texts: str | Iterable[str],
        pairs: str | Iterable[str] | None = None,
        *,
        top_k: int | None = None,
        labels: Iterable[str] | None = None,
        template: str | None = None,
        multi_label: bool = False,
        **limits: Any,
    ) -> list[Label] | list[list[Label]]:
        """The `top_k` labels of a text, or of each of several, best first.

        `pairs` has a second text for each. A model that labels tokens gives `Span`s in the text's
        order, and reads a long text in windows, so nothing is cut.

        An entailment model chooses among any `labels`, each put in place of the `{}` in `template`.
        With `multi_label` it judges each by itself.
        """
        _checked("top_k", top_k)
        if labels is None and (template is not None or multi_label):
            raise ValueError("template and multi_label apply only with labels")
        if labels is not None:
            if pairs is not None:
                raise ValueError("Give labels or pairs, not both")
            names = as_list(labels)
            claims = hypotheses(names, DEFAULT_TEMPLATE if template is None else template)
            scores = label_scores(self._entailment(as_list(texts), claims, limits), multi_label)
            found = _labelled(scores, names, top_k)
        elif self._classifier().pooling:
            scores = self._probabilities(self.logits(as_list(texts), pairs, **limits))
            found = _labelled(scores, self.labels, top_k)
        elif pairs is not None or top_k is not None:
            raise self._cannot("labels the words of single texts, and takes no pairs or top_k")
        else:
            found = self._spans(as_list(texts), self._inputs(**limits))
        return found[0] if isinstance(texts, str) else found

    def logits(
        self, texts: str | Iterable[str], pairs: str | Iterable[str] | None = None, **limits: Any
    ) -> Floats:
        """A sequence classifier's raw score for each of `labels`: a row for each text."""
        columns = [as_list(texts)] if pairs is None else [as_list(texts), as_list(pairs)]
        if len(columns[0]) != len(columns[-1]):
            raise ValueError(
                f"There are {len(columns[0])} texts, but {len(columns[1])} to pair them with"
            )
        rows = self._logits(zip(*columns, strict=True), self._inputs(**limits))
        return rows[0] if isinstance(texts, str) else rows

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        top_k: int | None = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        **limits: Any,
    ) -> list[Ranked]:
        """The `top_k` documents, most relevant first.

        A cross-encoder reads the query with each document. Other models compare their embeddings.
        The prompts go before the texts, in place of the model's own. For a model that reads pairs
        through a chat template, `query_prompt` is the instruction.
        """
        if not isinstance(query, str):
            raise TypeError(f"The query must be a str, not {type(query).__name__}")
        _checked("top_k", top_k)
        documents, settings = as_list(documents), self._settings
        if len(self.labels) > 2:
            raise self._cannot(f"has {len(self.labels)} classes, and so no one score of relevance")
        if self.labels:
            prompt = settings.prompt(None) if query_prompt is None else query_prompt
            query = prompt + query if settings.chat_variables is None else query
            pairs = ((query, (document_prompt or "") + document) for document in documents)
            logits = self._logits(pairs, self._inputs(prompt, **limits))
            activation = softmax if logits.shape[1] == 2 else settings.relevance
            scores = activation(logits)[:, -1]
        else:
            if query_prompt is None:
                query_prompt = self._own_prompt("query")
            if document_prompt is None:
                document_prompt = self._own_prompt("document", "passage", "corpus")
            scores = settings.similarity(
                self.embed(query, prompt=query_prompt, **limits),
                self.embed(documents, prompt=document_prompt, **limits),
            )
        return [Ranked(i, float(scores[i]), documents[i]) for i in _best(scores, top_k)]

    @overload
    def answer(self, questions: str, context: str, **options: Any) -> list[Answer]: ...
    @overload
    def answer(
        self, questions: Iterable[str], context: str | Iterable[str], **options: Any
    ) -> list[list[Answer]]: ...
    def answer(
        self,
        questions: str | Iterable[str],
        context: str | Iterable[str],
        *,
        top_k: int | None = 1,
        max_answer_tokens: int = 30,
        allow_empty: bool = False,
        **limits: Any,
    ) -> list[Answer] | list[list[Answer]]:
        """The `top_k` parts of `context` that answer a question, or each of several, best first.

        Several questions share one context, or have one each. A long one is read in windows, so
        nothing is cut. With `allow_empty`, an empty answer says that the context has none.
        """
        if self.labels != ANSWER_LABELS:
            raise self._cannot("has no head for question answering. Use one that was tuned for it")
        _checked("top_k", top_k)
        _checked("max_answer_tokens", max_answer_tokens)
        asked, inputs = as_list(questions), self._inputs(**limits)
        contexts = [context] * len(asked) if isinstance(context, str) else as_list(context)
        if len(contexts) != len(asked):
            raise ValueError(f"There are {len(asked)} questions, but {len(contexts)} contexts")
        encodings = {c: self.tokenizer.encoding(c, add_special_tokens=False) for c in set(contexts)}
        pairs = [
            [inputs.beginning(question, inputs.room(2) // 2), encodings[text].ids]
            for question, text in zip(asked, contexts, strict=True)
        ]
        settings: dict[str, Any] = {"longest": max_answer_tokens, "allow_empty": allow_empty}
        # A blank question has no answer, which keeps the lines of a file in step.
        results = token_logits(self.model.engine, inputs, [pair for pair in pairs if pair[0]])
        found = [
            list(islice(answers(text, encodings[text].offsets, *next(results), **settings), top_k))
            if question
            else []
            for text, (question, _) in zip(contexts, pairs, strict=True)
        ]
        inputs.report()
        return found[0] if isinstance(questions, str) else found

    @cached_property
    def _settings(self) -> EncodingSettings:
        return EncodingSettings(self.checkpoint)

    def _cannot(self, problem: str) -> ValueError:
        return ValueError(f"The model '{self.checkpoint.files.label}' {problem}.")

    def _own_prompt(self, *names: str) -> str:
        return self._settings.prompt(next(filter(self._settings.prompts.get, names), None))

    def _embedder(self, pooling: Pooling | None) -> Readout:
        spec = self.checkpoint.spec
        if spec.encoder and spec.decoder:
            raise self._cannot("has an encoder and a decoder, and so no one embedding")
        if pooling is not None and spec.embedder:
            raise self._cannot("has a pooling of its own. Leave pooling out")
        if pooling is not None and pooling not in POOLINGS:
            raise ValueError(f"pooling must be one of {', '.join(POOLINGS)}, not {pooling!r}")
        if pooling is None and not spec.embedder and self.checkpoint.files.has("modules.json"):
            raise ModelError(
                f"The modules.json of '{self.checkpoint.files.label}' gives no pooling, or its "
                "subfolders, such as 1_Pooling, are missing. Copy them, or give pooling=."
            )
        if spec.classifier and not spec.embedder and not self._warned_of_head:
            self._warned_of_head = True
            _log.warning(
                "The model '%s' was tuned to %s. embed leaves that head out, and its vectors may "
                "not show how alike texts are.",
                self.checkpoint.files.label,
                "answer questions" if self.labels == ANSWER_LABELS else "classify",
            )
        return spec.embedder or Readout((pooling or "mean",))

    def _classifier(self) -> Readout:
        if not self.checkpoint.spec.classifier:
            raise self._cannot("has no classification head. Use a model that was tuned to classify")
        if self.labels == ANSWER_LABELS:
            raise self._cannot("finds answers in a text, and has no classes. Use answer")
        return self.checkpoint.spec.classifier

    def _probabilities(self, logits: Floats) -> Floats:
        problem = self.checkpoint.config.get("problem_type")
        if problem == "regression":
            return logits
        independent = problem == "multi_label_classification" or len(self.labels) == 1
        return sigmoid(logits) if independent else softmax(logits)

    def _inputs(
        self,
        instruction: str = "",
        /,
        *,
        max_tokens: int | None = None,
        truncate: bool = True,
        _on_input: Callable[[int], object] | None = None,
    ) -> Inputs:
        settings = self._settings
        table = self.position_limit("encoder" if self.checkpoint.spec.encoder else "decoder")
        stated = settings.max_tokens or self.tokenizer.max_length or table or settings.positions
        limit = _checked("max_tokens", max_tokens, table) or min(stated, table or stated)
        arguments = self.tokenizer, limit, truncate, settings.lower_case, _on_input
        if settings.chat_variables is None:
            return Inputs(*arguments)
        return ChatInputs(*arguments, instruction=instruction, variables=settings.chat_variables)

    def _logits(self, texts: Iterable[Sequence[str]], inputs: Inputs) -> Floats:
        if not (pooling := self._classifier().pooling):
            raise self._cannot("labels words, not whole texts. Use classify")
        pools_scores = getattr(self.checkpoint.spec, "pools_scores", False)
        reading = Reading(self.model.engine, "classifier", () if pools_scores else pooling)
        return _read(reading, inputs, texts)

    def _entailment(
        self, texts: Sequence[str], claims: Sequence[str], limits: dict[str, Any]
    ) -> Floats:
        self._classifier()
        if not (classes := entailment_classes(self.labels)):
            raise self._cannot(
                f"has the classes {', '.join(self.labels[:9])}. Labels of your own need an "
                "entailment model, such as facebook/bart-large-mnli"
            )
        logits = self._logits(product(texts, claims), self._inputs(**limits))
        return logits[:, classes].reshape(len(texts), len(claims), 2)

    def _spans(self, texts: Sequence[str], inputs: Inputs) -> list[list[Label]]:
        encodings = [self.tokenizer.encoding(text, add_special_tokens=False) for text in texts]
        results = token_logits(self.model.engine, inputs, [[each.ids] for each in encodings])
        return [
            [*spans(text, encoding, softmax(logits), self.labels)]
            for text, encoding, (logits, _) in zip(texts, encodings, results, strict=True)
        ]


def _read(reading: Reading, inputs: Inputs, texts: Iterable[Sequence[str]]) -> Floats:
    """A row for each text or pair. Without a pooling, that is the mean of its tokens' results."""
    results = reading.read(inputs.all_fitted(texts))
    inputs.report()
    rows = [each[0] if reading.pooling else each.mean(axis=0) for each in results]
    return np.array(rows, np.float32).reshape(-1, reading.width)


def _labelled(scores: Floats, names: Sequence[str], count: int | None) -> list[list[Label]]:
    return [[Label(names[i], float(row[i])) for i in _best(row, count)] for row in scores]


def _checked(name: str, count: int | None, most: int | None = None) -> int | None:
    if count is not None and not (isinstance(count, Integral) and 1 <= count <= (most or count)):
        bounds = f"from 1 to {most} for this model" if most else "of at least 1"
        raise ValueError(f"{name} must be an integer {bounds}, not {count!r}")
    return count


def _best(scores: Floats, count: int | None) -> list[int]:
    return list(np.argsort(-scores, kind="stable")[:count].tolist())
