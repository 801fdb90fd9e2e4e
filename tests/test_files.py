"""Text files as editors and spreadsheets save them."""

import codecs

import pytest

from distill import InputError
from distill.datasets.table import read_table
from distill.files import read_text
from distill.settings.resolve import read_toml

TEXTS = [
    "",
    "€\n1\n2\n",  # charset-normalizer's statistics misread this in UTF-8, and refuse it in cp1252
    '# €\nenv = "Hopper-v5"\n',
    "# encoding: cp1252\nname = 'café'\n",
    "Größe (µm);action\n" + "1,5;-2,25\n" * 400,
    "1,2\n" * 900 + "# 25 °C\n",
    "C[C@H](N)C(=O)O alanine\n[Na+].[Cl-]\n",
]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "cp1252"),
    ],
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, mark, encoding, newline):
    path = tmp_path / "file.txt"
    for text in TEXTS:
        path.write_bytes(mark + text.replace("\n", newline).encode(encoding))
        assert read_text(path) == text


@pytest.mark.parametrize(
    "content",
    [b"a\0b", b"\x81\x8d", *("a=1,b\n1,2\n".encode(each) for each in ("utf-16-le", "utf-32"))],
)
@pytest.mark.parametrize("read", [read_toml, read_table])
def test_other_bytes_are_refused(tmp_path, content, read):
    (path := tmp_path / "file.txt").write_bytes(content)
    with pytest.raises(InputError, match=r"file\.txt"):
        read(path)


def test_bytes_of_no_encoding_are_not_text(tmp_path):
    (path := tmp_path / "file.txt").write_bytes(b"\x81\x8d")
    with pytest.raises(InputError, match="not a text file"):
        read_text(path)
