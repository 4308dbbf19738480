"""The server's routes: the fields that each takes, and those that it is seen to answer with."""

import json
import re
from typing import Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from starlette.testclient import TestClient

import tolka_server
from speech.recordings import bursts, write_wav
from speech.speech_models import save_ctc, wav2vec2
from surface.changes import REQUIRED
from text import samples
from tiny_encoders import model, save_with_words
from tolka_server._app import ROUTERS

_STREAM = {"stream": True, "stream_options": {"include_usage": True}}
_COMPLETION = {"model": "chat", "prompt": "a", "logprobs": 1}
_CHAT = {"model": "chat", "messages": [{"role": "user", "content": "a"}]}
_CHAT |= {"logprobs": True, "top_logprobs": 1}
_LENGTH = {"min_tokens": 2, "max_tokens": 2, "temperature": 0}
_VERBOSE = {"model": "ctc", "response_format": "verbose_json"}
_CALLS = [
    *(("/v1/completions", _COMPLETION | _LENGTH | more) for more in ({}, _STREAM)),
    *(("/v1/chat/completions", _CHAT | _LENGTH | more) for more in ({}, _STREAM)),
    ("/v1/embeddings", {"model": "embedder", "input": "cat"}),
    (
        "/v1/rerank",
        {"model": "embedder", "query": "a", "documents": ["b"], "return_documents": True},
    ),
    ("/v1/translate", {"model": "translator", "input": "a", "target": "de", "max_tokens": 2}),
    ("/v1/audio/transcriptions", _VERBOSE | {"timestamp_granularities[]": "word"}),
    ("/v1/audio/transcriptions", {"model": "ctc", "stream": "true"}),
    ("/v1/models", None),
    ("/health", None),
]


def _models(root):
    found = {name: root / name for name in ("chat", "translator", "embedder", "ctc")}
    for folder in found.values():
        folder.mkdir()
    samples.save_generator(found["chat"])
    samples.save_translator(found["translator"])
    save_with_words(model("Bert"), found["embedder"])
    save_ctc(wav2vec2(), found["ctc"])
    return found


def routes(folder):
    found, models, recording = {}, _models(folder), write_wav(folder / "noise.wav", bursts(2))
    for route in (route for router in ROUTERS for route in router.routes):
        owner = f"{min(route.methods)} {route.path}"
        found[owner] = []
        if body := get_type_hints(route.endpoint).get("body"):
            _fields(body, owner, found)
    with TestClient(tolka_server.create_app(models, intra_threads=1)) as client:
        for path, body in _CALLS:
            if "audio" in path:
                response = client.post(path, data=body, files={"file": recording.read_bytes()})
            else:
                response = client.post(path, json=body) if body else client.get(path)
            assert response.is_success, response.text
            events = re.findall(r"^data: (\{.*)", response.text, re.MULTILINE)
            owner = f"{response.request.method} {path} {'streams' if events else 'answers'}"
            keys = {key for text in events or [response.text] for key in _keys(json.loads(text))}
            found[owner] = sorted(keys)
        found["Any route's error"] = sorted(_keys(client.get("/v1/models/none").json()))
        text = client.get("/metrics").text
        series = re.findall(r"^(tolka_\w+?)(?:_bucket|_count|_sum)?(\{.*\})? ", text, re.MULTILINE)
        labels = {(name, *re.findall(r'(\w+)="', given)) for name, given in series}
        found["GET /metrics answers"] = sorted(
            " ".join(each) for each in labels if "le" not in each and "_created" not in each[0]
        )
    return dict(sorted(found.items()))


def _fields(body, owner, found):
    items = found.setdefault(owner, [])
    for name, field in body.model_fields.items():
        name, default = field.alias or name, field.default
        if field.is_required():
            items.append(f"{name} {REQUIRED}")
        else:
            shown = (
                default.model_dump(exclude_none=True) if isinstance(default, BaseModel) else default
            )
            items.append(f"{name} = {json.dumps(shown)}")
        for kind in _kinds(field.annotation):
            if get_origin(kind) is Literal:
                items += [f"{name} takes {json.dumps(choice)}" for choice in get_args(kind)]
            elif isinstance(kind, type) and issubclass(kind, BaseModel):
                _fields(kind, f"{owner} in {name}", found)


def _kinds(annotation):
    yield annotation
    for each in get_args(annotation):
        yield from _kinds(each)


def _keys(value, path=""):
    if isinstance(value, list):
        yield f"{path}[]"
        for item in value:
            yield from (key for key in _keys(item, f"{path}[]") if key != f"{path}[]")
    # A completion's alternatives have tokens for keys.
    elif isinstance(value, dict) and not path.endswith("logprobs.top_logprobs[]"):
        for key, item in value.items():
            yield from _keys(item, f"{path}.{key}".lstrip("."))
    else:
        yield path
