"""Each file's byte-order mark overrides the default encoding and `--encoding`."""

import gzip
import json

import pytest

import tallygram as tg
from tallygram.files.reading import BLOCK_BYTES, open_input, read_lines

TEXT = "café noir\r\nthé 𝄞 vert\r\n"
UNICODE_ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def read_text(path, encoding="utf-8"):
    with open_input(str(path)) as source:
        return b"".join(lines.data for lines in read_lines(source, encoding)).decode()


@pytest.mark.parametrize("requested_encoding", ["utf-8", "cp1252", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("encoding", UNICODE_ENCODINGS)
def test_byte_order_mark_overrides_the_option(write_file, encoding, requested_encoding):
    content = ("\ufeff" + TEXT).encode(encoding)
    assert read_text(write_file("text", content), requested_encoding) == TEXT
    assert read_text(write_file("text.gz", gzip.compress(content)), requested_encoding) == TEXT


def test_utf8_reference_with_powershell_output(write_file, cli):
    reference = write_file("reference.txt", "café noir\nthé vert\n")
    output = write_file("output.txt", "\ufeffcafé noir\r\nthé noir\r\n".encode("utf-16-le"))
    assert tg.evaluate("wer", reference, output).systems[0].score == 0.25
    outcome = cli("evaluate", "wer", reference, output, "--json")
    assert json.loads(outcome.stdout)["systems"][0]["score"] == 0.25


def test_training_files_with_different_encodings(write_file):
    paths = [write_file("legacy", "café\n".encode("cp1252")), write_file("notepad", "\ufeffthé\n")]
    assert tg.train(paths, encoding="cp1252").vocabulary[3:] == ("café", "thé")


def test_utf16_on_stdin(cli, sample_arpa_path):
    expected = cli("score", sample_arpa_path, "-", stdin=b"red fox\n")
    assert expected.status == 0
    assert cli("score", sample_arpa_path, "-", stdin="red fox\r\n".encode("utf-16")) == expected


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("latin-1", "\x80é\n"), ("cp1252", "€é\n"), ("utf-16-le", TEXT), ("cp437", "é░\n")],
)
def test_encoding_names_have_their_python_meaning(write_file, encoding, text):
    assert read_text(write_file("text", text.encode(encoding)), encoding) == text


def test_surrogate_pair_across_blocks(write_file):
    text = "a" * (BLOCK_BYTES // 2 - 2) + "𝄞\n"
    assert read_text(write_file("text", text.encode("utf-16"))) == text


def test_truncated_utf16_is_an_error(write_file):
    with pytest.raises(tg.TextError, match="line 2: the text is not valid utf-16"):
        read_text(write_file("text", "a\nb".encode("utf-16")[:-1]))


@pytest.mark.parametrize("encoding", ["utf-9", "base64", "idna", None])
def test_unknown_encoding_is_an_error_despite_a_byte_order_mark(write_file, encoding):
    with pytest.raises(tg.OptionError, match="not a known text encoding"):
        read_text(write_file("text", "\ufeffa\n"), encoding)
