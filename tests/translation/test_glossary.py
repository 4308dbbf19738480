import random
import re

import pytest

from tolka_text.translation.glossary import as_glossary, read_glossary
from translation.scripted import Scripted, by_word, careless

TERMS = {"shopping cart": "Warenkorb", "Sky, Inc": "", "fee": "Gebühr"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the shopping cart", "der Warenkorb"),
        ("Shopping Cart, the cart", "Warenkorb, der wagen"),
        ("Cart or CART, no carts", "Wagen or WAGEN, no carts"),
        ("the Apple, the apple", "der Apple, der Apfel"),
        ("the C++ oil", "der C++ Öl"),
        ("the `cart` https://a.example/cart", "der `cart` https://a.example/cart"),
        ("the <b>cart</b>", "der <b>wagen</b>"),
        ("cart", "wagen"),
    ],
)
def test_terms(text, expected):
    glossary = {
        "cart": "wagen",
        "shopping cart": "Warenkorb",
        "Apple": None,
        "C++": "",
        "oil": "Öl",
    }
    model = by_word(the="der", apple="Apfel", Apple="Apfel")
    assert model.translate(text, glossary=glossary) == expected


@pytest.mark.parametrize(
    ("terms", "text", "expected"),
    [
        ({"App Store": "", "app": "A", "store": "S"}, "app store", [(0, 3, "A"), (4, 9, "S")]),
        ({"App Store": "", "ap": "A"}, "app store", []),
        ({"user’s guide": "H"}, "user's guide", [(0, 12, "H")]),
        ({"Bob's e-mail": None}, "Bob’s e\u2011mail", [(0, 12, "Bob’s e\u2011mail")]),
    ],
)
def test_near_matches(terms, text, expected):
    assert list(as_glossary(terms).find(text)) == expected


def test_the_model_sees_the_translation_and_may_inflect_it():
    model = by_word(of="des", Warenkorb="Warenkorbs")
    assert model.translate("of shopping cart", glossary=TERMS) == "des Warenkorbs"


def test_a_term_holds_against_any_model():
    for seed in range(30):
        found = careless(seed).translate("A fee for the shopping cart fee.", glossary=TERMS)
        assert (found.count("Gebühr"), found.count("Warenkorb")) == (2, 1)
    assert by_word(Gebühr="Preis").translate("a fee", glossary=TERMS) == "a Gebühr"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('shopping cart,Warenkorb\n"Sky, Inc"\nfee,Gebühr', "utf-8"),
        (
            'en,de\r\nshopping cart,Warenkorb,\r\n,,\r\n"Sky, Inc",,\r\nfee, Gebühr ,\r\n',
            "utf-8-sig",
        ),
        (',shopping cart,Warenkorb\n,"Sky, Inc",\n,fee,Gebu\u0308hr', "utf-8"),
        ("sep=;\nSource;Target\nshopping cart;Warenkorb\nSky, Inc;\nfee;Gebühr\n", "utf-8"),
        ("Terms\n\nEnglish\tGerman\nshopping cart\tWarenkorb\nSky, Inc\t\nfee\tGebühr\n", "utf-16"),
        ('en,de,Note\nshopping cart,Warenkorb,m.\n"Sky, Inc",,Ours\n,,Money\nfee,Gebühr', "utf-8"),
        (
            "Shop\nNr.;Target;;Source;Why\n1;Warenkorb;;shopping cart\n2;;;Sky, Inc\n"
            '3;Gebühr;;fee;"' + "a, b\n" * 9 + '"',
            "utf-8",
        ),
    ],
)
def test_files_as_spreadsheets_save_them(text, encoding, tmp_path):
    path = tmp_path / "terms.csv"
    path.write_bytes(text.encode(encoding))
    assert read_glossary(path) == TERMS
    assert by_word().translate("fee", glossary=path) == "Gebühr"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a,b\nc,d,e\n", "Line 2 .* 'e' in column 3.* row of headings"),
        (b"Acme,,a brand\n", "Line 1 .* 'a brand' in column 3"),
        (b"en,de\nSky, Inc,Sky AG\n", "Line 2 .* in quotes.* give it a heading"),
        (b"a,b,en,de\nc,d,en,de\n", "Line 1 .* 'en' in column 3"),
        (b"en,de,fr\na,b,c\n", "Line 1 .* headings en, de, fr"),
        (b"Term,Meaning,Source\na,b,c\n", "Line 1 .* headings Term, Source"),
        (b"id,English,Deutsch\n1,a,b\n", "Line 1 .* headings id, English"),
        (b"Shop terms,\n,\na,b\n", "Line 1 .* 'Shop terms' .* title, delete it"),
        (b"Saved,May\nEnglish,German\na,b\n", "Line 2 .* line 1 .* title, delete it"),
        (b"a,b\n,d\n", "Line 2 .* needs a term"),
        (b"a,b\n\na,c\n", "Line 3 .* second translation"),
        (b'a,b\n"c,d\ne,f\n', "Line 3 .* not CSV"),
        (b"a,b\nfee,Geb\xfchr\n", "Line 2 .* not UTF-8"),
    ],
)
def test_bad_files(data, message, tmp_path):
    (tmp_path / "terms.csv").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_glossary(tmp_path / "terms.csv")


@pytest.mark.parametrize(
    ("text", "expected", "warns"),
    [
        ("Acme\na,b", {"Acme": "", "a": "b"}, True),
        ("en,de\nAcme\n\na,b", {"Acme": "", "a": "b"}, False),
        ("Acme\n\nSky", {"Acme": "", "Sky": ""}, False),
        ("original,Original", {"original": "Original"}, False),
        ("yes,ano\nno,ne", {"yes": "ano", "no": "ne"}, False),
        ("en,cs\nno,ne", {"no": "ne"}, False),
    ],
)
def test_terms_that_look_like_a_title_or_headings_stay(text, expected, warns, tmp_path, caplog):
    (path := tmp_path / "terms.csv").write_text(text)
    assert read_glossary(path) == expected
    assert ("keeps 'Acme' untranslated" in caplog.text) == warns


def test_commas_part_nothing_in_a_tsv_file(tmp_path):
    (path := tmp_path / "terms.TSV").write_text("Sky, Inc\nAcme, Ltd\nfee\tPreis\n")
    assert read_glossary(path) == {"Sky, Inc": "", "Acme, Ltd": "", "fee": "Preis"}


def test_a_file_without_terms_gets_a_warning(tmp_path, caplog):
    (path := tmp_path / "terms.csv").write_text("English,German\n")
    assert read_glossary(path) == {}
    assert "no terms" in caplog.text


def test_any_file_gives_terms_that_are_found_or_names_a_line(tmp_path):
    parts = [*',;\t"\n\r\0 \\(İß語’\ufeff', "\n", "sep=", "en", "de", "fee", "Fee", "a b"]
    for seed in range(200):
        text = "".join(random.Random(seed).choices(parts, k=seed % 12))
        (path := tmp_path / f"{seed}.csv").write_bytes(text.encode())
        try:
            terms = read_glossary(path)
        except ValueError as error:
            assert re.match(r"Line \d+ of the glossary", str(error)), seed  # noqa: PT017
            continue
        for term in terms:
            assert [found[:2] for found in as_glossary(terms).find(term)] == [(0, len(term))], seed


@pytest.mark.parametrize("glossary", [["a"], {"": "b"}, {"a": 1}])
def test_bad_glossaries(glossary):
    with pytest.raises((TypeError, ValueError), match="glossary"):
        Scripted(str).translate("a", glossary=glossary)
