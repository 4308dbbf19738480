"""Bergamot's and Firefox's students: the SSRU decoder, `.bin` files and shortlists."""

import gzip
import struct

import numpy as np
import pytest
from click.testing import CliRunner

import tolka
from converters.frameworks import made
from converters.frameworks.made import SOURCES, TARGETS, WORDS
from converters.frameworks.test_marian import PRE_NORM, SETTINGS, arrays, save
from tolka.engine import read_checkpoint
from tolka.errors import ModelError
from tolka_cli.main import cli
from tolka_converters.vocabulary_map import vocabulary_map

STUDENT = {"transformer-decoder-autoreg": "rnn", "dec-cell": "ssru"}
TOKENS = ["</s>", "<unk>", *WORDS]
MODEL, MARIAN_INT8, BERGAMOT_INT8 = "model.ende.intgemm.alphas.bin", 0x10001, 0x4101
LONG = {"min_decoding_length": 12, "max_decoding_length": 12, "return_scores": True}


def binary(tensors, kind):
    """Returns a `.bin` file's bytes, and rounds `tensors` to what it holds."""
    items = {}
    for name, values in tensors.items():
        code, data = 0x404 if values.dtype == np.float32 else 0x101, values.tobytes()
        if values.ndim == 2 and len(values) > 1 and (name != "Wemb" or kind == BERGAMOT_INT8):
            multiplier = np.float32(127 / abs(values).max())
            levels = np.round(values * multiplier).astype(np.int8)
            values[:] = levels / multiplier
            code, data = kind, (levels if name == "Wemb" else levels.T).tobytes()
            data += multiplier.tobytes()
            if kind == BERGAMOT_INT8:
                items[f"{name}_QuantMultA"] = 0x404, (1, 1), struct.pack("<f", 20).ljust(256, b"\0")
        items[name] = code, values.shape, data + bytes(-len(data) % 256)
    head = struct.pack("<2Q", 1, len(items))
    for name, (code, shape, data) in items.items():
        head += struct.pack("<4Q", len(name) + 1, code, len(shape), len(data))
    head += "".join(f"{name}\0" for name in items).encode()
    head += b"".join(np.array(shape, "<i4").tobytes() for _, shape, _ in items.values())
    padding = -(len(head) + 8) % 256
    parts = [head, struct.pack("<Q", padding), bytes(padding)]
    return b"".join(parts + [data for _, _, data in items.values()])


def binary_shortlist(first, rows):
    counts = [len(rows.get(i, ())) for i in range(len(TOKENS))]
    offsets, ids = np.cumsum([0, *counts], dtype="<u8"), [i for w in sorted(rows) for i in rows[w]]
    header = struct.pack("<6Q", 0xF11A48D5013417F5, 0, first, 2, len(offsets), len(ids))
    return header + offsets.tobytes() + np.array(ids, "<u4").tobytes()


@pytest.fixture
def firefox(tmp_path):
    (tmp_path / MODEL).write_bytes(binary(arrays(len(TOKENS), SETTINGS | STUDENT), BERGAMOT_INT8))
    (tmp_path / "vocab.ende.yml").write_text("".join(f"{t}: {i}\n" for i, t in enumerate(TOKENS)))
    (tmp_path / "lex.50.50.ende.s2t.bin").write_bytes(binary_shortlist(3, {5: [20, 21], 0: [9]}))
    return tmp_path


def zip_all(folder):
    for path in list(folder.iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


def log_probs(model, **options):
    scores = tolka.Translator(model, compute_type="float32", **options).score_batch(
        SOURCES, TARGETS
    )
    return np.concatenate([score.log_probs for score in scores])


def candidates(model, source):
    return set(vocabulary_map(read_checkpoint(model)).candidates(source))


def plain_log_probs(w, source, target):
    """The whole student, written out."""

    def dense(x, block, part):
        return x @ w[f"{block}_W{part}"] + w[f"{block}_b{part}"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * w[f"{name}_ln_scale"] + w[f"{name}_ln_bias"]

    def log_softmax(x):
        return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)

    def attend(x, memory, block):
        q, k, v = (
            np.stack(np.split(dense(y, block, part), made.HEADS, 1))
            for y, part in zip((x, memory, memory), "qkv", strict=True)
        )
        mixed = np.exp(log_softmax(q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5)) @ v
        return norm(x + dense(np.hstack(list(mixed)), block, "o"), f"{block}_Wo")

    def feed_forward(x, block):
        inner = dense(x, block, 1)
        return norm(x + dense(inner / (1 + np.exp(-inner)), block, 2), f"{block}_ffn")

    def placed(x):
        angles = np.arange(len(x))[:, None] * 1e4 ** -np.linspace(0, 1, made.WIDTH // 2)
        return x * made.WIDTH**0.5 + np.hstack([np.sin(angles), np.cos(angles)])

    source, target = ([TOKENS.index(t) for t in (*side, "</s>")] for side in (source, target))
    memory = placed(w["Wemb"][source])
    for layer in ("encoder_l1", "encoder_l2"):
        memory = feed_forward(attend(memory, memory, f"{layer}_self"), f"{layer}_ffn")
    x = placed(np.vstack([np.zeros(made.WIDTH), w["Wemb"][target[:-1]]]))
    for layer in ("decoder_l1", "decoder_l2"):
        cells, kept = [0], 1 / (1 + np.exp(-dense(x, f"{layer}_rnn", "f")))
        for share, new in zip(kept, x @ w[f"{layer}_rnn_W"], strict=True):
            cells.append(share * cells[-1] + (1 - share) * new)
        x = norm(x + np.maximum(cells[1:], 0), f"{layer}_rnn_ffn")
        x = feed_forward(attend(x, memory, f"{layer}_context"), f"{layer}_ffn")
    return log_softmax(x @ w["Wemb"].T + w["decoder_ff_logit_out_b"])[range(len(x)), target]


@pytest.mark.parametrize("kind", [MARIAN_INT8, BERGAMOT_INT8], ids=hex)
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_scores_are_those_of_the_formulas(firefox, kind, backend):
    tensors = arrays(len(TOKENS), SETTINGS | STUDENT)
    (firefox / MODEL).write_bytes(binary(tensors, kind))
    expected = [plain_log_probs(tensors, *pair) for pair in zip(SOURCES, TARGETS, strict=True)]
    np.testing.assert_allclose(log_probs(firefox, backend=backend), np.hstack(expected), atol=1e-4)


@pytest.mark.parametrize("beam_size", [1, 4])
@pytest.mark.parametrize("compute_type", ["float32", "int8"])
def test_steps_match_scoring_in_any_batch(firefox, compute_type, beam_size):
    model = tolka.Translator(firefox, compute_type=compute_type)
    options = {"beam_size": beam_size, "num_hypotheses": beam_size, "length_penalty": 0}
    options |= {"end_token": [], "max_decoding_length": 12, "return_scores": True}
    for source, result in zip(SOURCES, model.translate_batch(SOURCES, **options), strict=True):
        [alone] = model.translate_batch([source], **options)
        assert (alone.hypotheses, alone.scores) == (result.hypotheses, result.scores)
        scored = model.score_batch([source] * beam_size, result.hypotheses)
        assert result.scores == pytest.approx([sum(s.log_probs[:12]) for s in scored], abs=1e-4)


def test_speculation_changes_nothing(firefox, tmp_path_factory):
    other = save(tmp_path_factory.mktemp("draft"))

    def run(draft=None, **options):
        model = tolka.Translator(firefox, draft_model=draft)
        results = model.translate_batch(SOURCES, beam_size=1, **LONG, **options)
        return [r.hypotheses for r in results], [r.scores[0] for r in results]

    tokens, scores = run()
    for options in ({"speculative_tokens": 4}, {"draft": firefox}, {"draft": other}):
        assert run(**options) == (tokens, pytest.approx(scores, abs=1e-5))


def test_gzipped_and_converted_models_are_the_same(firefox, tmp_path_factory):
    expected, output = log_probs(firefox), tmp_path_factory.mktemp("converted") / "model"
    zip_all(firefox)
    arguments = ["convert", str(firefox), "-o", str(output), "--quantization", "float32"]
    result = CliRunner().invoke(cli, arguments)
    assert result.exit_code == 0, result.output
    for model in (firefox, firefox / f"{MODEL}.gz", output):
        np.testing.assert_array_equal(log_probs(model), expected)
        assert candidates(model, ["w3", "w4"]) == {0, 1, 2, 9, 5, 6, 20, 21}


def test_a_vocabulary_for_each_side(firefox):
    (firefox / "vocab.ende.yml").rename(firefox / "srcvocab.ende.yml")
    lines = [f"{token.replace('w', 'v')}: {i}\n" for i, token in enumerate(TOKENS)]
    (firefox / "trgvocab.ende.yml").write_text("".join(lines))
    [result] = tolka.Translator(firefox).translate_batch([["w3"]], use_vmap=True, **LONG)
    assert set(result.hypotheses[0]) <= {"<unk>", "v0", "v7", "v18", "v19"}
    assert candidates(firefox, ["w3"]) == {0, 1, 2, 9, 20, 21}


@pytest.mark.parametrize("side", ["src", "trg"])
def test_one_sides_vocabulary_does_not_serve_both(firefox, side):
    (firefox / "vocab.ende.yml").rename(firefox / f"{side}vocab.ende.yml")
    with pytest.raises(ModelError, match="only one side"):
        read_checkpoint(firefox)


def test_a_folder_means_its_npz_and_not_a_packed_copy(firefox, tmp_path_factory):
    expected = log_probs(save(tmp_path_factory.mktemp("alone")))
    np.testing.assert_array_equal(log_probs(save(firefox)), expected)


def test_the_twins_that_macos_leaves_are_no_files(firefox):
    expected = read_checkpoint(firefox).spec
    for path in list(firefox.iterdir()):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    assert read_checkpoint(firefox).spec == expected


def test_a_model_with_the_name_of_ctranslate2s(firefox):
    expected = log_probs(firefox)
    renamed = (firefox / MODEL).rename(firefox / "model.bin")
    with pytest.raises(ModelError, match="Marian model, name the file"):
        read_checkpoint(firefox)
    np.testing.assert_array_equal(log_probs(renamed), expected)


def test_a_text_shortlist_that_a_configuration_names(firefox):
    lines = "w10 w3 0.2\nw11 w3 0.5\nw12 w3 0.3\nw13 w4 0.01\nw14 NULL 0.9\nNULL w3 0.9\n"
    (firefox / "table.gz").write_bytes(gzip.compress(lines.encode()))
    config = f"models: [{MODEL}]\nvocabs: [vocab.ende.yml]\nshortlist: [table, 3, 2, 0.1]"
    (firefox / "config.intgemm8bitalpha.yml").write_text(config)
    assert candidates(firefox, ["w3", "w4"]) == {0, 1, 2, 5, 6, 13, 14}
    (firefox / "table").write_text(lines + "w1 w2\n")
    with pytest.raises(ModelError, match="line 7 is not `target source probability`"):
        candidates(firefox, [])


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("kept", [0.001, 0.05, 0.9])
@pytest.mark.parametrize("name", [MODEL, "lex.50.50.ende.s2t.bin"])
def test_files_that_are_cut_short(firefox, name, kept, zipped):
    if zipped:
        zip_all(firefox)
    path = firefox / (name + ".gz" * zipped)
    path.write_bytes(path.read_bytes()[: 1 + int(kept * path.stat().st_size)])
    with pytest.raises(ModelError, match=f"Cannot read '{path.name}'"):
        candidates(firefox, [])


@pytest.mark.parametrize("name", ["lex.50.50.ende.s2t.bin", "vmap.txt"])
@pytest.mark.parametrize("content", [b"\xf5\x17", b"version https://git-lfs.github.com/spec/v1"])
def test_a_damaged_shortlist_fails_only_where_it_is_used(firefox, name, content):
    expected = tolka.Translator(firefox).translate_batch(SOURCES, **LONG)
    (firefox / name).write_bytes(content)
    model = tolka.Translator(firefox)
    with pytest.raises(ModelError, match=f"Cannot read '{name}'"):
        model.translate_batch(SOURCES, use_vmap=True)
    found = model.translate_batch(SOURCES, **LONG)
    assert [r.hypotheses for r in found] == [r.hypotheses for r in expected]


@pytest.mark.parametrize("lines", ["", "Haus house 0.9\n"])
def test_a_shortlist_without_the_models_tokens_is_left_out(firefox, lines, caplog):
    (firefox / "lex.50.50.ende.s2t.bin").unlink()
    (firefox / "lex.s2t").write_text(lines)
    assert vocabulary_map(read_checkpoint(firefox)) is None
    assert "lex.s2t translates none of its tokens" in caplog.text


def test_the_counts_of_a_text_shortlist(firefox):
    (firefox / "table").write_text("w10 w3 0.2\n")
    config = "vocabs: [vocab.ende.yml]\nshortlist: [table, {}]"
    (firefox / "decoder.yml").write_text(config.format("false"))
    assert candidates(firefox, []) == set(range(len(TOKENS)))
    (firefox / "decoder.yml").write_text(config.format("3, -1"))
    with pytest.raises(ModelError, match="up to three numbers"):
        candidates(firefox, [])


def test_a_shortlist_of_another_model(firefox):
    (firefox / "lex.50.50.ende.s2t.bin").write_bytes(binary_shortlist(3, {5: [len(TOKENS)]}))
    with pytest.raises(ModelError, match="larger vocabularies"):
        candidates(firefox, [])


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"dec-cell": "gru"}, MARIAN_INT8, "dec-cell='gru'"),
        ({"transformer-rnn-projection": True}, MARIAN_INT8, "rnn-projection"),
        (PRE_NORM, MARIAN_INT8, "norms before its blocks"),
        ({}, 0x11001, "packed for one kind of processor"),
    ],
)
def test_what_is_not_implemented_is_refused(firefox, changes, kind, message):
    (firefox / MODEL).write_bytes(binary(arrays(len(TOKENS), SETTINGS | STUDENT | changes), kind))
    with pytest.raises(ModelError, match=message):
        read_checkpoint(firefox)
