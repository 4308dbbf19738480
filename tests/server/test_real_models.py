"""Real models, through the official client."""

import pydantic
import pytest

import hub
from server.running import serving
from speech.recordings import SENTENCES, TINY, speak, word_error_rate, write_wav

pytestmark = pytest.mark.hub

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    is_capital: bool


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    names = {"chat": hub.SMOL, "translator": hub.T5, "whisper": TINY}
    models = {name: hub.hub_folder(source) for name, source in names.items()}
    with serving(models, tmp_path_factory.mktemp("real") / "log") as running:
        yield running


def test_chat(real):
    chunks = real.client.chat.completions.create(
        model="chat", messages=QUESTION, temperature=0, max_tokens=12, stream=True
    )
    assert "Paris" in "".join(chunk.choices[0].delta.content for chunk in chunks)


def test_structured_output(real):
    reply = real.client.chat.completions.parse(
        model="chat", messages=QUESTION, temperature=0, response_format=City
    )
    assert reply.choices[0].message.parsed.name == "Paris"


def test_translation(real):
    body = {"model": "translator", "input": "The house is small.", "source": "en", "target": "de"}
    assert real.post("/v1/translate", body).json()["data"][0]["text"] == "Das Haus ist klein."


def test_transcription(real, tmp_path):
    recording = write_wav(tmp_path / "speech.wav", speak(SENTENCES[1]))
    result = real.client.audio.transcriptions.create(model="whisper", file=recording, language="en")
    assert word_error_rate(SENTENCES[1], result.text) < 0.3
