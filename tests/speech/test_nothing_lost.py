"""Recordings on which Whisper drops, moves or invents speech if it is left to itself."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tolka
from hub import hub_folder
from speech.recordings import (
    BASE,
    GERMAN,
    RATE,
    SENTENCES,
    TINY,
    music,
    read_wav,
    silence,
    speak,
    word_error_rate,
)
from speech.speech_models import noise
from tolka_speech._clips import CHUNK, Clip, Listener
from tolka_speech._phrases import Phrase, Piece, cut_beside, placed
from tolka_speech._recognizer import Recognizer
from tolka_speech.transcript import Segment


@pytest.fixture(scope="module")
def tiny():
    return tolka.load(hub_folder(TINY))


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "vad"),
    [(TINY, True), *(pytest.param(BASE, vad, marks=pytest.mark.slow) for vad in (True, False))],
)
def test_a_second_speaker(data_file, name, vad):
    samples = np.concatenate([read_wav(data_file("jfk.wav")), silence(2), speak(SENTENCES[0])])
    segments = tolka.load(hub_folder(name)).transcribe(samples, vad=vad).segments
    second = [segment for segment in segments if segment.start > 12]
    assert second[0].start == pytest.approx(13, abs=0.3)
    assert "cold tomorrow morning" in " ".join(segment.text for segment in second)


@pytest.mark.hub
@pytest.mark.parametrize("multilingual", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_second_language(multilingual):
    samples = np.concatenate([speak(" ".join(SENTENCES[:2])), silence(1), speak(GERMAN, "de")])
    result = tolka.load(hub_folder(BASE)).transcribe(samples, multilingual=multilingual)
    assert "railway station" in result.text
    assert "Guten Morgen" in result.text
    assert "Berlin" in result.text
    if multilingual:
        assert (result.segments[0].language, result.segments[-1].language) == ("en", "de")


@pytest.mark.hub
@pytest.mark.parametrize("vad", [True, False])
def test_hiss_before_speech(tiny, vad):
    samples = np.concatenate([silence(8), speak(SENTENCES[8])])
    samples += noise(len(samples)) / 300
    first = tiny.transcribe(samples, vad=vad, word_timestamps=vad, language="en").segments[0]
    assert first.start == pytest.approx(8, abs=0.3)
    assert not vad or first.words[0].start == first.start


@pytest.mark.hub
def test_music_has_no_words(tiny):
    first, second = speak(SENTENCES[8]), speak(SENTENCES[4])
    result = tiny.transcribe(np.concatenate([music(31), first, music(20), second, music(5)]))
    assert result.language == "en"
    assert word_error_rate(f"{SENTENCES[8]} {SENTENCES[4]}", result.text) < 0.2
    starts = [31, 51 + len(first) / RATE]
    assert [segment.start for segment in result.segments] == pytest.approx(starts, abs=0.5)


@pytest.mark.hub
def test_windows_share_a_batch_without_context(tiny, monkeypatch):
    sizes, generate = [], tiny.model.generate
    monkeypatch.setattr(
        tiny.model, "generate", lambda x, *a, **k: sizes.append(len(x)) or generate(x, *a, **k)
    )
    samples = np.concatenate([speak(text) for text in SENTENCES[:8]])
    result = tiny.transcribe(samples, use_context=False, beam_size=1, language="en")
    assert sizes[0] == 2
    assert word_error_rate(" ".join(SENTENCES[:8]), result.text) < 0.2
    for segment in result.segments:
        assert tiny.tokenizer.decode(list(segment.tokens)).strip() == segment.text
        assert (
            -1 < segment.avg_logprob < 0 <= segment.no_speech_prob < 0.5 < segment.compression_ratio
        )


class Forgetful(Recognizer):
    """Hears one burst of each clip, and never the loudest kind."""

    def __init__(self, which):
        super().__init__(word_timestamps=False)
        self._which = which

    def recognize(self, clips, kind):
        heard = []
        for clip in clips:
            start, end = clip.spans[self._which]
            level = round(10 * float(clip.samples[int((start + end) / 2 * RATE)]))
            phrase = Phrase([Piece(start, end, f" {level}", range(5))], False, Segment(0, 0, ""))
            heard.append([phrase] * (level != 9))
        return heard


@pytest.mark.parametrize("which", [0, -1])
def test_skipped_speech_is_heard_again_or_reported(which, caplog):
    samples = np.repeat(
        np.float32([0.1, 0, 0.2, 0, 0.9, 0, 0.3]), [64 * CHUNK, 14 * CHUNK] * 3 + [64 * CHUNK]
    )
    clips = Listener(lambda chunks: (chunks[:, 0] > 0).astype("f4"), 999).hear(
        samples, is_last=True
    )
    recognizer = Forgetful(which)
    assert [segment.text for segment in recognizer.segments(clips)] == ["1", "2", "3"]
    recognizer.warn_of_unheard_speech()
    assert "at 5.0 to 7.0 s" in caplog.text


def clip_of(scores, lengths, places=None):
    scores = np.repeat(np.float32(scores), lengths)
    places = np.arange(len(scores)) if places is None else places
    return Clip(np.repeat(scores, CHUNK), places, scores)


def test_missed_speech_is_not_cut_in_the_middle_of_its_sentence():
    clip = clip_of([1, 0, 1], [120, 14, 100])
    assert 120 <= cut_beside(clip, (0, 30)) < 134


class Shifting(Forgetful):
    """Skips the first of several bursts, and gives each text the times of the burst before it."""

    def recognize(self, clips, kind):
        return [list(self._phrases(clip)) for clip in clips]

    def _phrases(self, clip):
        for times, (start, end) in zip(clip.spans, clip.spans[1:] or clip.spans, strict=False):
            level = round(10 * float(clip.samples[int((start + end) / 2 * RATE)]))
            yield Phrase([Piece(*times, f" {level}", range(5))], False, Segment(0, 0, ""))


def test_text_with_shifted_times_is_neither_lost_nor_repeated():
    clip = clip_of([0.1, 0, 0.2, 0, 0.3], [80, 14, 80, 14, 80])
    assert [segment.text for segment in Shifting(0).segments([clip])] == ["1", "2", "3"]


@pytest.mark.parametrize(("score", "texts"), [(0.7, ["Please hold."]), (1, ["Please", "hold."])])
def test_a_first_word_on_a_doubtful_sound_joins_its_sentence(score, texts):
    clip = clip_of([score, 0, 1], [10, 20, 30], np.r_[:20, 1000:1040])
    words = [Piece(0, 0.3, " Please", [1]), Piece(1, 1.9, " hold.", [2])]
    segments = placed(clip, [Phrase(words, True, Segment(0, 0, ""))], with_words=True)
    assert [segment.text for segment in segments] == texts


def test_a_later_word_stays_before_a_long_pause():
    clip = clip_of([0.7, 0, 1], [10, 20, 30], np.r_[:20, 1000:1040])
    words = [Piece(0, 0.1, " Yes,", [1]), Piece(0.1, 0.3, " John", [2]), Piece(1, 2, " Then", [3])]
    segments = placed(clip, [Phrase(words, True, Segment(0, 0, ""))], with_words=True)
    assert [segment.text for segment in segments] == ["Yes, John", "Then"]


FEATURES = """
import hashlib, numpy as np
from tolka_speech import _features as f

x = np.random.default_rng(0).standard_normal(480_000, np.float32) / 9
found = f.log_mel(x, 80, 3000), f.stacked_filter_banks(x, 160), f.standardised_log_mel(x, 128, 0.97)
print(hashlib.sha256(b"".join(each.tobytes() for each in found)).hexdigest())
"""


def test_features_do_not_depend_on_the_threads_of_blas():
    def digest(threads):
        environment = os.environ | {"OPENBLAS_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", FEATURES], env=environment)

    assert digest("1") == digest("2")
