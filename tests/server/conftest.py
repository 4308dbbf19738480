import pytest

import tiny
import tolka
from server.running import serving
from speech.recordings import bursts, write_wav
from speech.speech_models import save_ctc, save_whisper, wav2vec2
from text import samples
from tiny_encoders import model, save_with_words
from tolka.testing import save_random_model


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """A tiny model's folder for each name that is served."""
    names = ["chat", "endless", "translator", "embedder", "reranker", "whisper", "ctc"]
    found = {name: tmp_path_factory.mktemp(name) for name in names}
    samples.save_generator(found["chat"])
    samples.save_translator(found["translator"])
    save_random_model(tiny.llama(max_position_embeddings=10**6), found["endless"])
    save_with_words(model("Bert"), found["embedder"])
    save_with_words(model("Bert", "ForSequenceClassification", num_labels=1), found["reranker"])
    save_whisper(found["whisper"])
    save_ctc(wav2vec2(), found["ctc"])
    return found


@pytest.fixture(scope="session")
def offline(served):
    """The same models in this process, which the server must agree with."""
    return {name: tolka.load(folder, intra_threads=1) for name, folder in served.items()}


@pytest.fixture(scope="session")
def server(served, tmp_path_factory):
    with serving(served, tmp_path_factory.mktemp("server") / "log") as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("audio") / "noise.wav", bursts(2))
