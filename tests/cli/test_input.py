import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tolka_ct2.lines
from tolka.commands import LineReader, argument_text

LINES = ["Größe café", "", "a\u2028b\x85c\x0cd\x0be", "日本語 😀", "", "end"]


def read(folder, content, encoding=None):
    path = folder / "entrée 1.txt"
    path.write_bytes(content)
    return list(LineReader(path, encoding))


@pytest.mark.parametrize("last", [True, False], ids=["final end", "no final end"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"], ids=repr)
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        *((mark, name) for mark in ("", "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be")),
        ("\ufeff", "utf-32-le"),
    ],
    ids=ascii,
)
def test_text_as_people_save_it(tmp_path, mark, encoding, end, last):
    assert read(tmp_path, (mark + end.join(LINES) + end * last).encode(encoding)) == LINES


@settings(derandomize=True, deadline=None, database=None)
@given(
    lines=st.lists(st.text("aé😀 \u2028", max_size=4), max_size=6),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    size=st.integers(1, 9),
)
def test_any_split_into_chunks(tmp_path_factory, lines, end, encoding, size):
    content = "".join(line + end for line in lines).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tolka_ct2.lines, "_CHUNK_BYTES", size)
        assert read(tmp_path_factory.getbasetemp(), content) == lines


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", []),
        (codecs.BOM_UTF8, []),
        (b"\n", [""]),
        (b"a\rb\nc\r\nd\n", ["a b", "c", "d"]),
        ("\ufeffa\n\ufeffb\n".encode(), ["a", "b"]),
        (b"a\r\n\x1a", ["a"]),
    ],
)
def test_odd_files(tmp_path, content, expected):
    assert read(tmp_path, content) == expected


@pytest.mark.parametrize("end", ["\n", "\r"], ids=repr)
def test_legacy_encoding_names_the_line_and_the_option(tmp_path, end):
    content = f"{f'plain{end}' * 20_000}über{end}".encode("cp1252")
    with pytest.raises(ValueError, match=r"Line 20001 of '.*entrée 1.txt' .*0xFC.* --encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, "cp1252")[-1] == "über"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line", ["Привет,мир!", "一个,hello", "你好,hello", "ab\u2000c d"])
def test_unmarked_utf_16_may_begin_in_any_script(tmp_path, line, encoding):
    assert read(tmp_path, f"{line} and so on".encode(encoding)) == [f"{line} and so on"]
    assert read(tmp_path, f"{line}\n{line}".encode(encoding), "utf-16") == [line, line]


def test_byte_order_mark_wins_over_a_name(tmp_path):
    assert read(tmp_path, "é".encode("utf-8-sig"), "cp1252") == ["é"]


@pytest.mark.parametrize("content", [b"a\nb\0c" + b"d" * 99, "a\né".encode()[:-1]])
def test_binary_or_cut_file(tmp_path, content):
    with pytest.raises(ValueError, match="Line 2 "):
        read(tmp_path, content)


def test_endless_line(tmp_path, monkeypatch):
    monkeypatch.setattr(tolka_ct2.lines, "_MAX_LINE", 1000)
    with pytest.raises(ValueError, match=r"Line 2 .* over 1,000 characters"):
        read(tmp_path, b"a\n" + b"b" * 2000)


def test_argument_that_the_locale_could_not_decode():
    assert argument_text("café".encode().decode("ascii", "surrogateescape")) == "café"
    with pytest.raises(ValueError, match="--encoding"):
        argument_text("caf\udce9")


def test_a_files_name_as_an_argument_gets_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    for name in ("guide.md", "house"):
        (tmp_path / name).write_text("inside")
    assert list(LineReader(texts=["house", "Long. " * 999])) == ["house", "Long. " * 999]
    assert not caplog.text
    assert list(LineReader(texts=["guide.md"])) == ["guide.md"]
    assert "put -i before it" in caplog.text
