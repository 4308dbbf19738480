"""Completions and chat, through the official client."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jsonschema
import numpy as np
import openai
import pytest
from starlette.testclient import TestClient

import tolka
import tolka_server

# The client calls some of its own methods deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

PROMPT = "The house is"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Où ?"}]
GREEDY = {"model": "chat", "temperature": 0, "max_tokens": 40}
SCHEMA = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["café", "日本"]},
        "age": {"type": "integer", "minimum": 10, "maximum": 99},
        "tag": {"type": "string", "maxLength": 3},
    },
    "required": ["kind", "age", "tag"],
    "additionalProperties": False,
}


def enforcing(schema):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema, "strict": True}}


def log_softmax(model, tokens):
    return np.asarray(model.model.forward_batch([tokens], return_log_probs=True))[0]


def test_models(client, served):
    assert [model.id for model in client.models.list()] == list(served)
    assert client.models.retrieve("embedder").tasks == ["embed", "rerank"]


def test_completion(client, offline):
    result = client.completions.create(prompt=PROMPT, **GREEDY)
    [choice] = result.choices
    assert choice.text == offline["chat"].generate(PROMPT, max_tokens=40) != ""
    assert choice.finish_reason == "length"
    read = len(offline["chat"].prompt_tokens(PROMPT))
    usage = {"prompt_tokens": read, "completion_tokens": 40, "total_tokens": read + 40}
    assert result.usage.model_dump(exclude_none=True) == usage


def test_prompts_as_lists_and_ids(client, offline):
    model, prompts = offline["chat"], [PROMPT, "Das Haus", "a"]
    ids = [model.tokenizer.encode(prompt) for prompt in prompts]
    expected = model.generate(prompts, max_tokens=40)
    for given, count in ((prompts, 3), (ids, 3), (ids[0], 1)):
        choices = client.completions.create(prompt=given, **GREEDY).choices
        assert [(c.index, c.text) for c in choices] == list(enumerate(expected[:count]))


@pytest.mark.parametrize("seed", range(4))
def test_a_stream_is_the_whole_in_pieces(client, offline, seed):
    options = {"model": "chat", "prompt": PROMPT, "seed": seed, "max_tokens": 100, "n": 2}
    whole = client.completions.create(**options)
    usage = {"include_usage": True}
    *chunks, last = client.completions.create(**options, stream=True, stream_options=usage)
    for choice in whole.choices:
        own = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert "".join(piece.text for piece in own) == choice.text
        assert [piece.finish_reason for piece in own if piece.finish_reason] == [
            choice.finish_reason
        ]
    assert (last.choices, last.usage) == ([], whole.usage)
    first, second = (choice.text for choice in whole.choices)
    assert (
        second
        != first
        == offline["chat"].generate(PROMPT, temperature=1, seed=seed, max_tokens=100)
    )


def test_chat(client, offline):
    expected = offline["chat"].chat(MESSAGES, max_tokens=40)
    message = client.chat.completions.create(messages=MESSAGES, **GREEDY).choices[0].message
    assert (message.role, message.content) == ("assistant", expected)
    with client.chat.completions.stream(messages=MESSAGES, **GREEDY) as stream:
        message = stream.until_done().current_completion_snapshot.choices[0].message
    assert (message.role, message.content) == ("assistant", expected)
    parts = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, MESSAGES[1]]
    reply = client.chat.completions.create(messages=parts, **GREEDY)
    assert reply.choices[0].message.content == expected


def test_a_chat_may_fill_the_context(client):
    usage = client.chat.completions.create(
        model="chat", messages=MESSAGES, logit_bias={"2": -100, "0": -100}
    ).usage
    assert usage.total_tokens == 128


def test_a_multimodal_checkpoint_states_its_context_in_a_section(offline):
    config = {"text_config": {"max_position_embeddings": 16}}
    model = tolka.text.TextGenerator(replace(offline["endless"].checkpoint, config=config))
    with TestClient(tolka_server.create_app({"m": model})) as client:
        answer = client.post("/v1/completions", json={"model": "m", "prompt": "t5 " * 20})
    assert "The context holds 16 tokens" in answer.json()["error"]["message"]


def test_the_end_token(client):
    result = client.completions.create(prompt=PROMPT, logit_bias={"2": 100}, **GREEDY)
    assert (result.choices[0].text, result.choices[0].finish_reason) == ("", "stop")
    assert result.usage.completion_tokens == 1


def test_stop_strings(client, offline):
    options = {"model": "chat", "prompt": PROMPT, "seed": 1, "max_tokens": 60}
    text = client.completions.create(**options).choices[0].text
    stop = text[10:14]
    result = client.completions.create(**options, stop=["never", stop])
    assert (result.choices[0].text, result.choices[0].finish_reason) == (
        text[: text.index(stop)],
        "stop",
    )
    assert result.usage.completion_tokens < 30
    chunks = client.completions.create(**options, stop=stop, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == result.choices[0].text


def test_log_probabilities_are_the_models(client, offline):
    model = offline["chat"]
    options = {"messages": MESSAGES, "logprobs": True, "top_logprobs": 3, "seed": 3}
    options |= {"model": "chat", "max_tokens": 12, "temperature": 0.7}
    entries = client.chat.completions.create(**options).choices[0].logprobs.content
    tokens = model.tokenizer.vocabulary.tokens
    ids = {model.tokenizer.token_bytes(t) or t.encode(): i for i, t in enumerate(tokens)}
    written, prompt = [ids[bytes(e.bytes)] for e in entries], model.chat_tokens(MESSAGES)
    rows = log_softmax(model, prompt + [tokens[i] for i in written])[len(prompt) - 1 :]
    assert len(entries) == 12
    for entry, id_, row in zip(entries, written, rows, strict=False):
        assert entry.logprob == pytest.approx(row[id_], abs=1e-4)
        assert [ids[bytes(top.bytes)] for top in entry.top_logprobs] == list(np.argsort(-row)[:3])
    chunks = client.chat.completions.create(**options, stream=True)
    assert [e for chunk in chunks for e in chunk.choices[0].logprobs.content] == entries


def test_log_probabilities_of_a_completion(client, offline):
    bias = {str(id_): 100 for id_ in offline["chat"].tokenizer.encode(" house is small")}
    choice = client.completions.create(
        model="chat", prompt=PROMPT, logprobs=2, logit_bias=bias, seed=0
    ).choices[0]
    found = choice.logprobs
    assert "".join(found.tokens) == choice.text
    assert found.text_offset == [len("".join(found.tokens[:i])) for i in range(16)]
    for token, value, top in zip(
        found.tokens, found.token_logprobs, found.top_logprobs, strict=True
    ):
        assert top[token] == value < 0


def test_penalties(client, offline):
    model = offline["chat"]
    tokens, counts = model.prompt_tokens(PROMPT), np.zeros(len(model.tokenizer.vocabulary))
    for _ in range(40):
        best = np.argmax(log_softmax(model, tokens)[-1] + 1.5 * (counts > 0) - 0.5 * counts)
        counts[best] += 1
        tokens.append(model.tokenizer.vocabulary.tokens[best])
    result = client.completions.create(
        prompt=PROMPT, presence_penalty=-1.5, frequency_penalty=0.5, **GREEDY
    )
    assert PROMPT + result.choices[0].text == model.tokenizer.detokenize(tokens).rstrip("\ufffd")
    assert result.choices[0].text != model.generate(PROMPT, max_tokens=40)


def test_a_schema_holds_for_a_random_model(client):
    options = {"model": "chat", "messages": MESSAGES[1:], "n": 8, "seed": 0, "temperature": 0.9}
    options["extra_body"] = {"repetition_penalty": 1.2}
    options["response_format"] = enforcing(SCHEMA)
    choices = client.chat.completions.create(**options).choices
    for choice in choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), SCHEMA)
    assert len({choice.message.content for choice in choices}) > 4
    # These characters take several tokens, and no chunk holds a part of one.
    with client.chat.completions.stream(**options) as stream:
        streamed = stream.get_final_completion().choices
    assert [c.message.content for c in streamed] == [c.message.content for c in choices]


def test_a_long_chain_of_references(client):
    def ask(length):
        links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(length)}
        schema = {"$ref": "#/$defs/0", "$defs": links | {str(length): {"type": "null"}}}
        options = {"messages": MESSAGES, "response_format": enforcing(schema)}
        return client.chat.completions.create(**options, **GREEDY).choices[0].message.content

    with pytest.raises(openai.BadRequestError, match="over 2000 values"):
        ask(20_000)
    assert ask(990) == "null"


def test_a_schema_opens_no_file_or_url(client, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "null"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        for place in (url, (tmp_path / "schema.json").as_uri()):
            with pytest.raises(openai.BadRequestError, match="cannot be enforced"):
                client.chat.completions.create(
                    messages=MESSAGES, response_format=enforcing({"$ref": place}), **GREEDY
                )
        assert not select.select([listener], [], [], 0)[0]


def test_json_object(client):
    reply = client.chat.completions.create(
        messages=MESSAGES, response_format={"type": "json_object"}, **GREEDY
    )
    assert reply.choices[0].message.content.startswith("{")


def test_requests_together_give_what_they_give_alone(client):
    def ask(seed):
        options = {"prompt": PROMPT * (1 + seed % 5), "max_tokens": 10 + 3 * seed, "seed": seed}
        return client.completions.create(model="chat", top_p=0.9, **options).choices[0].text

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(24))) == list(map(ask, range(24)))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools.0.type.*'function'"),
        ({"stop": list("abcdefghijklmnopq")}, "stop: List should have at most 16 items, not 17"),
        ({"stop": ["a", ""]}, "stop.1: String should have at least 1 character"),
        ({"store": True}, "store"),
        ({"modalities": ["text", "audio"]}, "modalities.1"),
        ({"reasoning_effort": "high"}, "reasoning_effort: Input should be 'none'"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "tool_call_id need each other"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 128}, "The context holds 128 tokens"),
        ({"logit_bias": {"9999": 1}}, "outside the vocabulary"),
        ({"logit_bias": {"9999": 1}, "n": 2}, "outside the vocabulary"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"model": "embedder"}, "It can embed and rerank"),
        ({"model": "endless"}, "no chat template"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "content.0.type"),
        ({"response_format": enforcing({"not": {"type": "null"}})}, "cannot be enforced"),
        ({"response_format": enforcing({"$ref": "#/nowhere"})}, "cannot be enforced"),
        ({"response_format": enforcing({"x-guidance": {"lenient": True}})}, "not supported"),
    ],
)
def test_refusals(client, changes, words, stream):
    with pytest.raises(openai.BadRequestError, match=words) as caught:
        client.chat.completions.create(**GREEDY | {"messages": MESSAGES} | changes, stream=stream)
    assert caught.value.type == "invalid_request_error"


def test_a_request_cannot_name_a_folder(client, served):
    with pytest.raises(openai.NotFoundError) as caught:
        client.completions.create(model=str(served["chat"]), prompt="a")
    assert caught.value.code == "model_not_found"
