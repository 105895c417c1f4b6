"""Signatures of files whose markup or annotation would be counted as words."""

import re

from tallygram.errors import TextError
from tallygram.files.rows import get_suffix

_EXTRACT_REMEDY = "Extract its text"
_JSON_STRING = rb'"(?:[^"\\\n]|\\.)*+"'
# The pattern of a file's start, the format's name, and the remedy.
_SIGNATURES = [
    (rb"PK\x03\x04", "a ZIP archive, or an Office file", "Unpack it, or save it as CSV or text"),
    (rb"(?s).{257}ustar[\0 ]", "a tar archive", "Unpack it, and pass the directory"),
    (rb"ARROW1\0", "an Arrow file", "Convert it to Parquet"),
    (rb"%PDF-\d\.\d\s*[\r\n]", "a PDF file", _EXTRACT_REMEDY),
    (rb"\{\\rtf1", "an RTF file", "Save it as plain text"),
    (rb"(?i)\s*<(\?xml |!doctype html|html[ >])", "XML or HTML", _EXTRACT_REMEDY),
    (rb"version https://git-lfs\S+\s+oid ", "a Git LFS pointer", "Run `git lfs pull`"),
    (rb"WEBVTT\s*\n|\d+\r?\n[\d:,.]{12} --> ", "a subtitle file", _EXTRACT_REMEDY),
    (
        rb"(#.*\n)*+1(-\d+)?\t(?!\d+\t\d+\t\d+\t)[^\t\n]++(\t[^\t\n]++){8}\n[12]\t",
        "CoNLL-U",
        "Put each sentence's words on one line",
    ),
    (
        rb"\s*\[\s*%b(\s*,\s*%b)++(\s*\]\s*(\[|\Z)|\s*,?\s*(\"[^\n]*)?\Z)"
        % (_JSON_STRING, _JSON_STRING),
        "JSON that lists strings",
        "Put each sentence on a line without JSON syntax",
    ),
    (rb"(\{'\w+': .*\}\r?\n){2}", "a list of Python dictionaries", "Write each with json.dumps"),
    (
        b"".join(rb"%d\t(?=[^\t\n]* [^\d\s])[^\t\n]*+\n" % number for number in (1, 2, 3)),
        "a table of numbered sentences",
        "Add a header row, or (except for filter and --displayed) pass --field 2",
    ),
]


def validate_plain_text(name: str, head: bytes) -> None:
    """Raise a `TextError` if the suffix of `name` or the bytes of `head` show another format."""
    matches = [
        (format_name, remedy)
        for pattern, format_name, remedy in _SIGNATURES
        if re.match(pattern, head)
    ]
    if get_suffix(name) in (".conll", ".conllu"):
        matches.append(("CoNLL", "Put each sentence's words on one line"))
    if matches:
        format_name, remedy = matches[0]
        override = (
            "" if b"\0" in head else ", or pass --input-format text to read its lines as they are"
        )
        raise TextError(f"{name}: this is {format_name}, not plain text. {remedy}{override}.")
