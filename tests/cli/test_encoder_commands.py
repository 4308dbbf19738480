"""`tolka embed`, `tolka classify` and `tolka rerank` give what the text API gives."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from click.testing import CliRunner

import tiny
import tolka
from tiny_encoders import TEXTS, model, save_with_words
from tolka.testing import save_random_model
from tolka_cli.main import cli

LINES = "".join(f"{text}\n" for text in TEXTS)


def run(*arguments, stdin=None):
    result = CliRunner().invoke(cli, list(map(str, arguments)), input=stdin)
    assert result.exit_code == 0, result.output
    return result.stdout.splitlines()


def saved(folder, *arguments, **settings):
    save_with_words(model("Bert", *arguments, **settings), folder)
    return tolka.load(folder)


def test_embed(tmp_path):
    loaded = saved(tmp_path)
    lines = run("embed", tmp_path, stdin=LINES)
    np.testing.assert_allclose(list(map(json.loads, lines)), loaded.embed(TEXTS), 0, 1e-6)
    flags = ["--pooling", "max", "--dimensions", 4, "--normalize", "--prompt", "the "]
    run("embed", tmp_path, "cat", *flags, "-o", tmp_path / "out.jsonl")
    expected = loaded.embed("the cat", pooling="max", dimensions=4, normalize=True)
    np.testing.assert_allclose(json.loads((tmp_path / "out.jsonl").read_text()), expected, 0, 1e-6)


@pytest.mark.parametrize("texts", [TEXTS, []])
def test_embed_to_an_array(texts, tmp_path):
    loaded, path = saved(tmp_path / "model"), tmp_path / "vectors.npy"
    run("embed", tmp_path / "model", "-o", path, stdin="".join(f"{text}\n" for text in texts))
    np.testing.assert_array_equal(np.load(path), loaded.embed(texts), strict=True)
    assert {each.name for each in tmp_path.iterdir()} == {"model", "vectors.npy"}


def test_an_array_resumes(tmp_path):
    loaded, path, texts = saved(tmp_path), tmp_path / "vectors.npy", ["cat", "dog"] * 150
    command = ["embed", str(tmp_path), "-o", str(path), "--max-tokens", "4", "--no-truncate"]
    result = CliRunner().invoke(cli, command, input="\n".join([*texts, "a b c d\n"]))
    assert "Line 301" in result.stderr
    assert not path.exists()
    run(*command, "--resume", stdin="\n".join([*texts, "a\n"]))
    np.testing.assert_array_equal(np.load(path), loaded.embed([*texts, "a"]))


def test_answer(tmp_path):
    loaded, context = saved(tmp_path, "ForQuestionAnswering"), "\n".join(TEXTS)
    (tmp_path / "context").write_text(f"{context}\n")
    found = loaded.answer(["cat", "", "dog"], context, top_k=2)
    flags = ["--context-file", tmp_path / "context", "--top-k", 2, "--json"]
    lines = run("answer", tmp_path, *flags, stdin="cat\n\ndog\n")
    assert list(map(json.loads, lines)) == [list(map(asdict, each)) for each in found]
    [best] = loaded.answer("cat", TEXTS[0])
    assert run("answer", tmp_path, "cat", "--context", TEXTS[0]) == [
        f"{best.text}\t{best.score:.6f}"
    ]


def test_classify_by_labels(tmp_path):
    loaded = saved(tmp_path, "ForSequenceClassification", id2label={0: "no", 1: "entailment"})
    found = loaded.classify("cat", labels=["a b", "c"], template="{} is", multi_label=True)
    for labels in (["--labels", "a b, c"], ["--labels", "a b", "--labels", "c"]):
        lines = run("classify", tmp_path, "cat", *labels, "--template", "{} is", "--multi-label")
        assert lines == ["\t".join(f"{each.label}\t{each.score:.6f}" for each in found)]


def test_classify_sequences(tmp_path):
    loaded = saved(tmp_path, "ForSequenceClassification", num_labels=3)
    best = [f"{found[0].label}\t{found[0].score:.6f}" for found in loaded.classify(TEXTS)]
    assert run("classify", tmp_path, stdin=LINES) == best
    (tmp_path / "pairs").write_text("dog\n")
    [line] = run("classify", tmp_path, "cat", "--pairs", tmp_path / "pairs", "--json")
    assert json.loads(line) == list(map(asdict, loaded.classify("cat", "dog")))


def test_classify_words(tmp_path):
    found = saved(tmp_path, "ForTokenClassification", num_labels=4).classify(TEXTS)
    lines = run("classify", tmp_path, "--json", stdin=LINES)
    assert list(map(json.loads, lines)) == [list(map(asdict, each)) for each in found]
    lines = run("classify", tmp_path, stdin=LINES)
    assert [line.split("\t")[2::3] for line in lines] == [[s.text for s in each] for each in found]


def test_rerank(tmp_path):
    found = saved(tmp_path, "ForSequenceClassification", num_labels=1).rerank("dog", TEXTS)
    lines = run("rerank", tmp_path, "dog", "--json", stdin=LINES)
    assert list(map(json.loads, lines)) == list(map(asdict, found))
    lines = run("rerank", tmp_path, "dog", *TEXTS, "--top-k", 2)
    assert lines == [f"{each.score:.6f}\t{each.text}" for each in found[:2]]
    lines = run("rerank", tmp_path, "g", "b", "--query-prompt", "do", "--document-prompt", " a  ")
    assert lines == [f"{each.score:.6f}\tb" for each in found if each.index == 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["classify", "a"], "no classification head"),
        (["embed", "a b c d", "--max-tokens", "4", "--no-truncate"], "over the limit of 4"),
        (["embed", "a", "-o", "vectors.npz"], "NAME.npy"),
        (["answer", "a"], "--context or --context-file"),
        (["answer", "a", "--context", " "], "context is empty"),
    ],
)
def test_errors(arguments, message, tmp_path):
    saved(tmp_path)
    result = CliRunner().invoke(cli, [arguments[0], str(tmp_path), *arguments[1:]])
    assert result.exit_code != 0
    assert message in result.stderr


def test_a_model_that_writes_text(tmp_path):
    save_random_model(tiny.gpt2(), tmp_path)
    result = CliRunner().invoke(cli, ["embed", str(tmp_path), "t1"])
    assert "not made for embeddings" in result.stderr
