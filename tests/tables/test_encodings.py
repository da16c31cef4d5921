"""Small files, mostly digits, which give a detector of encodings little to go on."""

import io
import pickle
import random

import pandas as pd
import pytest

from langevin_ppl import InputError, LangevinWarning, read_table

pytestmark = pytest.mark.filterwarnings("error")

WESTERN = [
    *["é", "café", "Zürich", "größe", "año", "Genève", "città", "população", "Århus", "Tromsø"],
    *["œuf", "naïve", "µg", "°C", "m²", "±x", "€", "price €", "£", "“dose”", "it’s", "a – b"],
]
OTHER = {
    "cp1250": "Třebíč",
    "cp1251": "Москва",
    "cp1253": "Αθήνα",
    "cp932": "東京",
    "gbk": "北京",
    "mac-roman": "Zürich",
}


def tables_with(word):
    """The word once, as a name or as the very last cell, in a short and a longer table."""
    for rows in (2, 200):
        numbers = [1.5 * row for row in range(rows)]
        yield pd.DataFrame({word: numbers, "y": range(rows)})
        yield pd.DataFrame({"x": numbers, "site": ["Bern"] * (rows - 1) + [word]})


def assert_reads_back(table, saved_as, **options):
    content = table.to_csv(index=False).rstrip().encode(saved_as)
    pd.testing.assert_frame_equal(read_table(io.BytesIO(content), **options), table)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_unicode_is_read_without_a_remark(encoding):
    for word in ["plain", "größe", "€", "“dose”", "→←↑↓", "😀", *OTHER.values()]:
        for table in tables_with(word):
            assert_reads_back(table, encoding)


@pytest.mark.parametrize("word", WESTERN)
def test_one_windows_word_among_digits(word):
    for table in tables_with(word):
        with pytest.warns(LangevinWarning, match="read as cp1252.*--encoding"):
            assert_reads_back(table, "cp1252")


@pytest.mark.parametrize(("encoding", "word"), OTHER.items())
def test_another_code_page_is_never_misread_in_silence(encoding, word):
    for table in tables_with(word):
        with pytest.raises((LangevinWarning, InputError), match="--encoding"):
            assert_reads_back(table, encoding)
        assert_reads_back(table, encoding, encoding=encoding)


def test_the_first_accent_may_come_after_a_megabyte():
    table = pd.DataFrame({"x": range(100_001), "site": ["Bern"] * 100_000 + ["Zürich"]})
    assert_reads_back(table, "utf-8")
    with pytest.warns(LangevinWarning, match="'Zürich'"):
        assert_reads_back(table, "cp1252")


@pytest.mark.parametrize(
    "word", ["BMI", "ID3", "MZ", "+ABC-", "~{ab~}", "<meta charset=koi8-r>é", "a\x1b[0m"]
)
def test_text_that_looks_like_a_signature_or_an_escape(word):
    assert_reads_back(pd.DataFrame({word: range(50), "y": 1.5}), "utf-8")


@pytest.mark.parametrize(
    "content",
    [random.Random(0).randbytes(5000), pickle.dumps([1.5] * 30), b"\x89PNG\r\n\x1a\n" + bytes(50)],
    ids=["noise", "pickle", "picture"],
)
def test_a_binary_file_is_refused(content):
    with pytest.raises(InputError, match="neither text"):
        read_table(io.BytesIO(content))
