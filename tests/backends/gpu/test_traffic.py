"""What crosses the bus when the public API decodes. With -s, these print the manual's counts."""

import pytest

import tolka
from backends.gpu.harness import BACKEND
from speech.speech_models import noise, save_whisper
from text.tool_models import save_tool_model
from tolka.engine import Runner
from tolka_backend_kit import native_steps

ON_GPU = {"device": "cuda", "backend": BACKEND}
COUNTERS = "launches", "replays", "waits", "bytes up", "bytes down"
STEPS = 5


def tokens(count, start=0):
    return [f"t{(7 * i + start) % 90 + 4}" for i in range(count)]


def greedy(folders, context, sequences=16):
    model = tolka.Generator(str(folders["llama"]), **ON_GPU)
    model.generate_batch(
        [tokens(1, start) for start in range(sequences)],
        static_prompt=tokens(context),
        include_prompt_in_result=False,
        min_length=STEPS,
        max_length=STEPS,
    )


def beams(folders, context):
    tolka.Translator(str(folders["t5"]), **ON_GPU).translate_batch(
        [tokens(8, start) for start in range(2)],
        [tokens(context)] * 2,
        beam_size=8,
        min_decoding_length=context + STEPS,
        max_decoding_length=context + STEPS,
    )


@pytest.mark.parametrize("decode", [greedy, beams])
def test_a_native_step_waits_once_and_its_bytes_do_not_grow(
    emulator, count, folders, monkeypatch, decode
):
    steps, run = [], native_steps.NativeSteps.run

    def counted(self):
        before = [count(name) for name in COUNTERS]
        run(self)
        steps.append({n: count(n) - start for n, start in zip(COUNTERS, before, strict=True)})

    monkeypatch.setattr(native_steps, "SECONDS_PER_CALL", 0)
    monkeypatch.setattr(native_steps.NativeSteps, "run", counted)
    steady = []
    for context in (8, 70, 140):
        steps.clear()
        decode(folders, context)
        print(decode.__name__, context, steps[-1])
        assert [step["waits"] for step in steps] == [1] * (STEPS - 1)
        steady.append(steps[-1])
    short, long, longer = steady
    assert (short["launches"], long["launches"], short["replays"], long["replays"]) == (0, 1, 1, 1)
    assert long == longer
    assert long["bytes up"] <= short["bytes up"]


@pytest.fixture
def fetched(monkeypatch):
    """The names of the outputs that reach the host, by program."""
    found, run = {}, Runner.run

    def noted(self, name, inputs, outputs, *arguments):
        found.setdefault(name, set()).update(outputs)
        return run(self, name, inputs, outputs, *arguments)

    monkeypatch.setattr(Runner, "run", noted)
    monkeypatch.setattr(native_steps, "plain_step", lambda *_: None)
    return found


BEST = {"top_ids", "top_log_probs"}


def test_translation_fetches_only_candidates(folders, fetched):
    tolka.Translator(str(folders["t5"])).translate_batch(
        [tokens(5)],
        max_decoding_length=6,
        repetition_penalty=1.3,
        no_repeat_ngram_size=2,
        suppress_sequences=[["t9"], ["t5", "t6"]],
        logit_bias={7: 2.0},
    )
    assert fetched == {"encoder+memory": set(), "decoder": BEST}


def test_whisper_fetches_neither_its_encoding_nor_logits(tmp_path, fetched):
    save_whisper(tmp_path)
    model, features = tolka.models.Whisper(str(tmp_path)), noise(2, 80, 100)
    prompts = [["<|startoftranscript|>", "<|de|>", "<|transcribe|>"]] * 2
    options = {"max_length": 10, "return_scores": True}
    results = model.generate(features, prompts, **options)
    assert fetched == {"audio.features": {"hidden"}, "audio.layers+memory": set(), "decoder": BEST}
    assert results == model.generate(model.encode(features), prompts, **options)


def test_a_grammar_fetches_no_logits(tmp_path, fetched):
    model = tolka.load(save_tool_model(tmp_path, "plain"))
    assert model.reply("Hi", schema={"enum": [12, 345]})["content"] in ("12", "345")
    assert fetched == {"decoder": BEST}
