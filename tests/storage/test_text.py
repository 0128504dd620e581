import pytest

from stalwart import InputError
from stalwart.storage.text import read_text

WESTERN = ("café", "ß", "€", "µ", "±5°", "“½”", "Ångström", "œ")
OTHERS = ("Привет", "日本語", "ε ≥ 0", "😀")
# Statistics misread each of these for some word, or take what it says for a declaration.
TEXTS = (
    "a: {}",
    "{}: 1\n",
    "env:\n  encoding: latin-1\n  name: {}\n",
    "r,l,t,{}\n1,2,3,4\n" + "\0" * 50,
    "r;l;t;note\n" + "1,5;2;3;\n" * 2000 + "1;2;3;{}\n",
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_texts_keep_their_letters(tmp_path, encoding):
    words = WESTERN if encoding == "cp1252" else WESTERN + OTHERS
    for text in ("", *(form.format(word) for form in TEXTS for word in words)):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize(("title", "encoding"), [("実験、結果", "shift_jis"), ("Ѓорѓи", "cp1251")])
def test_ascii_survives_in_any_code_page(tmp_path, title, encoding):
    (tmp_path / "file").write_bytes(f"{title}\r\nr,l,t\r\n".encode(encoding))
    assert read_text(tmp_path / "file").endswith("\nr,l,t\n")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_is_refused_as_that(tmp_path, encoding):
    (tmp_path / "file").write_bytes("lr: 1".encode(encoding))
    with pytest.raises(InputError, match="UTF-16 with no byte-order mark"):
        read_text(tmp_path / "file")
