"""Embeddings, reranking and speech give what the text API gives."""

from functools import partial

import numpy as np
import openai
import pytest
from starlette.testclient import TestClient

import tolka
import tolka_server
from text import samples

# The client calls some of its own methods deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TEXTS = ["the house is small.", "cat", "The garden is green"]


def tokenized_sizes(model, monkeypatch):
    """A list that gathers the length of each text that the model's tokenizer is given."""
    sizes = []

    def spy(function, text, *more, **options):
        sizes.append(len(text))
        return function(text, *more, **options)

    for method in ("tokenize", "encoding"):
        monkeypatch.setattr(model.tokenizer, method, partial(spy, getattr(model.tokenizer, method)))
    return sizes


def counted_request(route, text):
    if route == "rerank":
        return {"model": "m", "query": text, "documents": ["cat"], "truncate": True}
    return {"model": "m", "input": [text] * 3, "source": "en", "target": "de", "max_tokens": 1}


@pytest.mark.parametrize("encoding", [openai.omit, "float"])
def test_embeddings(client, offline, encoding):
    model = offline["embedder"]
    result = client.embeddings.create(model="embedder", input=TEXTS, encoding_format=encoding)
    expected = model.embed(TEXTS, normalize=True)
    np.testing.assert_array_equal([item.embedding for item in result.data], expected)
    assert result.usage.total_tokens == sum(len(model.tokenizer.encode(text)) for text in TEXTS)
    [short] = client.embeddings.create(model="embedder", input="cat", dimensions=5).data
    np.testing.assert_array_equal(short.embedding, model.embed("cat", dimensions=5, normalize=True))


def test_a_long_text_is_cut_only_on_request(client, offline):
    text = "cat " * 400
    with pytest.raises(openai.BadRequestError, match="over the limit of 162"):
        client.embeddings.create(model="embedder", input=text)
    options = {"truncate": True, "normalize": False}
    [item] = client.embeddings.create(model="embedder", input=text, extra_body=options).data
    np.testing.assert_array_equal(item.embedding, offline["embedder"].embed(text))


@pytest.mark.parametrize(
    ("route", "name"), [("embeddings", "embedder"), ("rerank", "embedder"), ("rerank", "reranker")]
)
def test_usage_counts_what_the_model_read(offline, monkeypatch, route, name):
    model = offline[name]
    cat, dog = (len(model.tokenizer.encode(text)) for text in ("cat", "dog"))
    expected = {
        ("embeddings", "embedder"): cat + 162,
        ("rerank", "embedder"): dog + cat + 162,
        ("rerank", "reranker"): (dog + cat - 1) + 162,
    }
    sizes = tokenized_sizes(model, monkeypatch)
    texts = ["cat", "cat " * 250_000]
    body = {"input": texts} if route == "embeddings" else {"query": "dog", "documents": texts}
    with TestClient(tolka_server.create_app({"m": model}, truncate=True)) as client:
        usage = client.post(f"/v1/{route}", json={"model": "m", **body}).json()["usage"]
    assert usage["total_tokens"] == expected[route, name]
    assert 0 < max(sizes) < 10_000


@pytest.mark.parametrize(("route", "name"), [("rerank", "reranker"), ("translate", "translator")])
def test_a_huge_text_is_refused_from_its_start(offline, monkeypatch, route, name):
    sizes = tokenized_sizes(offline[name], monkeypatch)
    with TestClient(tolka_server.create_app({"m": offline[name]})) as client:
        response = client.post(f"/v1/{route}", json=counted_request(route, "cat " * 250_000))
    assert response.status_code == 400
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert "at least 8193 tokens, over the limit of 8192" in response.text
    assert 0 < sum(sizes) < 60_000


@pytest.mark.parametrize("gap", [1, 2000], ids=["dense", "sparse"])
@pytest.mark.parametrize(("route", "name"), [("rerank", "reranker"), ("translate", "translator")])
def test_the_limit_on_tokens_is_exact(offline, route, name, gap):
    text = (" " * gap).join(["cat"] * 6)
    count = len(offline[name].tokenizer.tokenize(text))

    def ask(most):
        limits = tolka_server.Limits(context_tokens=most)
        with TestClient(tolka_server.create_app({"m": offline[name]}, limits=limits)) as client:
            return client.post(f"/v1/{route}", json=counted_request(route, text))

    assert ask(count).status_code == 200
    assert f" {count} tokens, over the limit of {count - 1}" in ask(count - 1).text


def test_the_servers_limit_holds_below_an_encoders_own(offline):
    app = tolka_server.create_app(
        {"m": offline["embedder"]}, limits=tolka_server.Limits(context_tokens=20)
    )
    body = {"model": "m", "input": ["cat", "cat " * 30]}
    with TestClient(app) as client:
        error = client.post("/v1/embeddings", json=body).json()["error"]
        assert client.post("/v1/embeddings", json=body | {"truncate": True}).status_code == 200
    assert error["code"] == "context_length_exceeded"
    assert "over the limit of 20" in error["message"]


def test_the_servers_own_defaults(served, tmp_path):
    folder, text = samples.copy_model(served["embedder"], tmp_path / "model"), "cat " * 400
    samples.write_json(folder / "config_sentence_transformers.json", prompts={"a": "dog ", "b": ""})
    model = tolka.load(folder, intra_threads=1)
    with TestClient(
        tolka_server.create_app({"m": model}, truncate=True, prompt_name="a")
    ) as client:

        def ask(**fields):
            return client.post("/v1/embeddings", json={"model": "m", "input": text, **fields})

        for fields, prompt in (({}, "dog "), ({"prompt_name": "b"}, "")):
            expected = model.embed(prompt + text, normalize=True).tolist()
            assert ask(**fields).json()["data"][0]["embedding"] == expected
        assert ask(truncate=False).status_code == 400
    with pytest.raises(ValueError, match=r"no prompt named 'c'. It has a, b"):
        tolka_server.create_app({"m": model}, prompt_name="c")


@pytest.mark.parametrize("ids", [[5, 6], [[90000] * 275] * 1000], ids=["one", "batch"])
def test_token_ids_are_never_embedded(client, ids):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model="embedder", input=ids)


@pytest.mark.parametrize("name", ["reranker", "embedder"])
def test_rerank(server, offline, name):
    body = {"model": name, "query": "dog", "documents": TEXTS, "top_n": 2, "return_documents": True}
    assert server.post("/v1/rerank", body).json()["results"] == [
        {"index": hit.index, "relevance_score": hit.score, "document": {"text": hit.text}}
        for hit in offline[name].rerank("dog", TEXTS, top_k=2)
    ]


@pytest.mark.parametrize("name", ["whisper", "ctc"])
def test_transcriptions(client, offline, recording, name):
    expected = offline[name].transcribe(recording, word_timestamps=True)
    assert expected.text

    def ask(**options):
        return client.audio.transcriptions.create(model=name, file=recording, **options)

    result = ask(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    assert (result.text, result.duration) == (expected.text, 2)
    assert [(s.start, s.end, s.text) for s in result.segments] == [
        (s.start, s.end, s.text) for s in expected.segments
    ]
    assert [w.word for w in result.words] == [w.text for s in expected.segments for w in s.words]
    type(result).model_validate(result.to_dict())
    assert ask(response_format="srt") == expected.to_srt()
    assert ask(response_format="vtt") == expected.to_vtt(word_tags=False)
    expected = offline[name].transcribe(recording)
    assert ask().text == ask(response_format="text").strip() == expected.text
    *deltas, done = ask(stream=True)
    assert done.text == "".join(event.delta for event in deltas) == expected.text
    assert [event.delta.strip() for event in deltas] == [s.text for s in expected.segments]


def test_translations(client, offline, recording):
    result = client.audio.translations.create(model="whisper", file=recording, temperature=0.2)
    expected = offline["whisper"].transcribe(recording, translate=True, temperatures=0.2)
    assert result.text == expected.text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"file": b"no sound"}, "Cannot read 'file'"),
        ({"file": b"no sound", "stream": True}, "Cannot read 'file'"),
        ({"model": "ctc", "language": "en"}, "does not support 'language'"),
        ({"language": "Klingon"}, "Klingon"),
        ({"include": ["logprobs"]}, "is not supported"),
        ({"timestamp_granularities": ["word"]}, "verbose_json"),
    ],
)
def test_refused_recordings(client, recording, changes, words):
    with pytest.raises(openai.BadRequestError, match=words):
        client.audio.transcriptions.create(**{"model": "whisper", "file": recording} | changes)
