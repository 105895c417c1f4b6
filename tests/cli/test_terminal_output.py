"""Control characters are shown as text on a terminal, and are unchanged in pipes and files."""

import io
import os
import re
import sys

import pytest

import tallygram as tg
from tallygram.cli.main import main
from tallygram.files.escaping import TerminalWriter
from tallygram.files.writing import write_atomically

WORD_WITH_CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b31m"
ESCAPED_WORD = rb"\x1b]0;title\x07\x1b[2J\x9b31m"
CONTROL_PATTERN = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")


class MockTerminal(io.BytesIO):
    def isatty(self):
        return True


@pytest.fixture
def input_files(write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tg.train(
        write_file(
            "text.txt", f"{WORD_WITH_CONTROLS} fox\n{WORD_WITH_CONTROLS} {WORD_WITH_CONTROLS}\n"
        ),
        2,
    ).save("model.arpa")


@pytest.mark.parametrize(
    "command",
    [
        "train text.txt -o - --format arpa",
        "count text.txt",
        "score model.arpa text.txt --words",
        "score model.arpa text.txt --displayed",
        "predict model.arpa fox",
        "generate model.arpa --count 20",
        "inspect model.arpa --vocabulary",
        "convert model.arpa -o /dev/stdout --format arpa",
        "prune model.arpa -o - --format arpa",
        "filter model.arpa text.txt -o - --max 1000",
        "lmplz -o 2 --discount_fallback --text text.txt",
        "query model.arpa",
    ],
)
def test_every_command_escapes_words_on_a_terminal(input_files, monkeypatch, command):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{WORD_WITH_CONTROLS}\n".encode()))
    )
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(terminal := MockTerminal()))
    assert main(command.split()) == 0
    assert ESCAPED_WORD in terminal.getvalue()
    assert not CONTROL_PATTERN.search(terminal.getvalue())


def test_a_pipe_receives_the_original_word(input_files, cli):
    assert WORD_WITH_CONTROLS in cli("inspect", "model.arpa", "--vocabulary").stdout


def test_terminal_opened_by_path_is_escaped():
    controller, terminal = pytest.importorskip("pty").openpty()
    with open(controller, "rb") as controller_file, open(terminal, "wb"):
        with write_atomically(os.ttyname(terminal)) as file:
            file.write(f"{WORD_WITH_CONTROLS}\n".encode())
        assert controller_file.readline().rstrip() == ESCAPED_WORD


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([b"a\xc2", b"\x9b2J"], rb"a\x9b2J"),
        ([b"\x9b2J\xe2"], rb"\x9b2J\xe2"),
        ([b"old\rnew\x08"], rb"old\rnew\x08"),
        ([b"\xc4", b"\x9b\t\xe2\x80\x8c\r\n"], "ě\t\u200c\r\n".encode()),
    ],
    ids=["split C1 control", "invalid UTF-8", "overwriting", "ordinary text"],
)
def test_terminal_writer_escapes_controls_across_chunks(chunks, expected):
    with TerminalWriter(terminal := io.BytesIO()) as writer:
        writer.writelines(chunks)
    assert terminal.getvalue() == expected
