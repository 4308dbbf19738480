"""faster-whisper, unmodified, on both engines. Each gets a process, since the alias is global."""

import json
import subprocess
import sys

import numpy as np
import pytest

from speech.recordings import SENTENCES, TINY, silence, speak, word_error_rate, write_wav

pytestmark = pytest.mark.hub

SCRIPT = """
import dataclasses, json, sys
from concurrent.futures import ThreadPoolExecutor

engine, folder, long, short = sys.argv[1:]
sys.modules["torch"] = sys.modules["transformers"] = None
if engine == "tolka":
    import tolka
    tolka.install_as_ctranslate2()
from faster_whisper import BatchedInferencePipeline, WhisperModel

model = WhisperModel(folder, compute_type="float32", num_workers=2, cpu_threads=1)
assert type(model.model).__module__.startswith(engine)

def run(transcriber, path, **options):
    segments, info = transcriber.transcribe(path, temperature=0, **options)
    segments = [dataclasses.asdict(segment) for segment in segments]
    return {"segments": segments, "language": info.language, "p": info.language_probability}

batched = BatchedInferencePipeline(model)
with ThreadPoolExecutor(2) as pool:
    results = {
        "words": pool.submit(run, model, long, word_timestamps=True),
        "vad": pool.submit(run, model, short, vad_filter=True, initial_prompt="Good morning."),
        "batched": pool.submit(run, batched, long, batch_size=2, word_timestamps=True),
    }
json.dump({name: result.result() for name, result in results.items()}, sys.stdout)
"""


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: leaf for key, item in items for p, leaf in leaves(item, (*path, key)).items()}


def test_segments_equal_those_on_ctranslate2(converted, tmp_path):
    pytest.importorskip("faster_whisper")
    spoken = [part for text in SENTENCES[:7] for part in (speak(text), silence(0.5))]
    long = write_wav(tmp_path / "long.wav", np.concatenate(spoken))
    short = write_wav(tmp_path / "short.wav", np.concatenate([silence(5), speak(SENTENCES[8])]))

    def run(engine):
        command = [sys.executable, "-c", SCRIPT, engine, converted(TINY), long, short]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    ours, theirs = run("tolka"), run("ctranslate2")
    assert leaves(ours) == pytest.approx(leaves(theirs), abs=1e-3)
    for name in ("words", "batched"):
        segments = ours[name]["segments"]
        assert len({segment["seek"] for segment in segments}) > 1
        text = "".join(word["word"] for segment in segments for word in segment["words"])
        assert word_error_rate(" ".join(SENTENCES[:7]), text) < 0.25
    assert ours["vad"]["segments"][0]["start"] > 4
