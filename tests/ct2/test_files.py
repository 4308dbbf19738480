"""The file and iterable methods."""

import itertools
import re
from pathlib import Path

import pytest

import tolka

SOURCES = "t5 t6 t7\n\n  t8  unseen \nt9\tt10 t11\r\nt12 é\u2028t13"
TARGETS = "t20\nt21 t22\n\nt23\nt24 t25 t26\n"
NUMBER = r"-?\b\d+(?:\.\d+)?\b"


@pytest.fixture
def paths(tmp_path):
    for name, text in (("source", SOURCES), ("target", TARGETS)):
        (tmp_path / name).write_bytes(text.encode())
    return {f"{name}_path": str(tmp_path / name) for name in ("source", "target", "output")}


def assert_same_output(translators, method, **arguments):
    found = []
    for model in translators[:2]:
        stats = getattr(model, method)(**arguments)
        with open(arguments["output_path"], encoding="utf-8") as file:
            text = file.read()
        numbers = [float(number) for number in re.findall(NUMBER, text)]
        found.append((re.sub(NUMBER, "#", text), stats.num_tokens, stats.num_examples, numbers))
        assert stats.total_time_in_ms > 0
    assert found[0][:3] == found[1][:3]
    assert found[0][3] == pytest.approx(found[1][3], abs=1e-3)


TEXT_FUNCTIONS = {
    "source_tokenize_fn": lambda line: line.split()[::-1],
    "target_tokenize_fn": lambda line: line.split()[:1],
    "target_detokenize_fn": "+".join,
}


@pytest.mark.parametrize(
    "options",
    [
        {"target_path": None},
        {"max_batch_size": 1, "with_scores": True, "num_hypotheses": 2},
        {"target_path": None, "max_batch_size": 4, "batch_type": "tokens", "read_batch_size": 5},
        {"max_batch_size": 1, **TEXT_FUNCTIONS},
    ],
)
def test_translate_file(translators, paths, options):
    assert_same_output(translators, "translate_file", max_decoding_length=6, **paths | options)


@pytest.mark.parametrize("options", [{}, {"with_tokens_score": True, "offset": 1}, TEXT_FUNCTIONS])
def test_score_file(translators, paths, options):
    assert_same_output(translators, "score_file", **paths | options)


@pytest.mark.parametrize("name", ["source_tokenize_fn", "target_detokenize_fn"])
def test_one_text_function_is_enough(translator, paths, name):
    """CTranslate2 wants both. The other one splits at spaces, or joins with them."""
    plain = {"source_tokenize_fn": lambda line: line.split(), "target_detokenize_fn": " ".join}
    Path(paths["source_path"]).write_text("t5 t6 t7\nt8\n")
    written = set()
    for others in ({}, plain):
        options = others | {name: TEXT_FUNCTIONS[name], "target_path": None}
        translator.translate_file(max_decoding_length=6, **paths | options)
        written.add(Path(paths["output_path"]).read_text())
    assert len(written) == 1


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("target_detokenize_fn", list),
        ("target_detokenize_fn", lambda tokens: None),
        ("source_tokenize_fn", str),
        ("target_tokenize_fn", lambda line: [5]),
    ],
)
def test_a_text_function_that_returns_the_wrong_type(translators, paths, name, function):
    for model, words in ((translators.theirs, None), (translators.ours, "must return a")):
        for method in (model.translate_file, model.score_file):
            with pytest.raises(RuntimeError, match=words):
                method(**paths | TEXT_FUNCTIONS | {name: function})


def test_a_detokenizer_may_return_bytes(translators, paths):
    functions = TEXT_FUNCTIONS | {"target_detokenize_fn": lambda t: "é".join(t).encode()}
    assert_same_output(translators, "score_file", **paths, **functions)


def test_faults_leave_files_as_they_were(translator, paths, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    with pytest.raises(ValueError, match="also an input"):
        translator.translate_file(source, source)
    with pytest.raises(ValueError, match="beam size"):
        translator.translate_file(source, target, beam_size=0)
    with pytest.raises(RuntimeError, match="Failed to open file"):
        translator.translate_file(tmp_path / "absent", target)
    assert (source.read_bytes().decode(), target.read_text()) == (SOURCES, TARGETS)


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [(b"t5\n", RuntimeError, "less examples"), (b"t5\n\xff\n", ValueError, "Line 2 .* not UTF-8")],
)
def test_bad_files(translator, paths, tmp_path, content, error, message):
    (tmp_path / "target").write_bytes(content)
    (tmp_path / "output").write_text("earlier")
    with pytest.raises(error, match=message):
        translator.score_file(**paths)
    assert (tmp_path / "output").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-8", "\r")], ids=repr
)
def test_files_as_people_save_them(translator, tmp_path, encoding, end):
    def scored(content):
        (source := tmp_path / "entrée 1").write_bytes(content)
        translator.score_file(source, source, tmp_path / "output")
        return (tmp_path / "output").read_bytes()

    lines = ["t5 t6", "", "t7\u2028t8 t9"]
    assert scored(end.join(lines).encode(encoding)) == scored("\n".join([*lines, ""]).encode())


def test_an_empty_output_is_written_in_place_for_whoever_has_it_open(translator, paths):
    with open(paths["output_path"], "w+", encoding="utf-8") as output:
        translator.score_file(**paths)
        assert len(output.readlines()) == 5


def test_a_vocabulary_map_with_a_byte_order_mark(translators):
    files = {path.name: path.read_bytes() for path in Path(translators.folder).iterdir()}
    files["vmap.txt"] = files["vmap.txt"].decode().replace("\n", "\r\n").encode("utf-8-sig")
    models = translators.ours, tolka.Translator("copy", files=files, compute_type="float32")
    first, second = (
        m.translate_batch(TEXTS[:4], use_vmap=True, return_scores=True) for m in models
    )
    assert first == second


TEXTS = [[f"t{4 + i}"] * (1 + i % 4) for i in range(40)]


@pytest.mark.parametrize("batching", [(1, "examples"), (2, "examples"), (3, "tokens")])
def test_iterables_give_the_batch_methods_results(translator, generator, batching):
    for iterable, batch, columns, options in (
        (translator.translate_iterable, translator.translate_batch, 2, {"max_decoding_length": 6}),
        (translator.score_iterable, translator.score_batch, 2, {"offset": 1}),
        (generator.generate_iterable, generator.generate_batch, 1, {"max_length": 6}),
        (generator.score_iterable, generator.score_batch, 1, {}),
    ):
        results = iterable(*[iter(TEXTS) for _ in range(columns)], *batching, **options)
        expected = batch(*[TEXTS] * columns, **options)
        assert [next(iter(vars(r).values())) for r in results] == [
            next(iter(vars(r).values())) for r in expected
        ]


def test_an_endless_iterable_is_read_a_bounded_way_ahead(translator):
    counter = itertools.count()
    results = translator.translate_iterable((["t5"] for _ in counter), max_batch_size=2)
    next(results)
    results.close()
    assert next(counter) <= 2 * 16 * 2
    assert translator.num_active_batches == 0
