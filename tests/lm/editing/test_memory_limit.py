"""Editing gives the same bytes for any memory limit, chunk length and thread count."""

import re
import sys

import pytest
from processes import make_random_text, run_python
from samples import make_zipf_lines

import tallygram as tg
from tallygram.execution import chunks, paging
from tallygram.lm.editing import level_merging
from tallygram.lm.model import linked_model

COMMANDS = [
    "prune a.tgm --threshold 1e-4 -o out.tgm",
    "prune a.tgm --rule srilm --target-ngrams 2000 -o out.tgm",
    "mix a.tgm b.tgm -o out.tgm",
    "mix b.tgm a.tgm --dev dev.txt --min-weight 0.1 -o out.tgm",
    "convert a.tgm --closed-vocabulary -o out.tgm",
    "convert a.tgm --compact -o out.tgm",
    "convert a.tgm --quantize 4 -o out.tgm",
    "convert a.tgm --quantize 4 -o out.trie",
    "convert a.tgm -o out.bin",
    "convert compact.tgm.gz -o out.arpa",
    "convert a.trie -o out.tgm",
    "convert irregular.arpa -o out.arpa",
]

# Runs the commands in place of `{}`, and prints their highest status and the peak resident bytes.
PEAK_MEMORY_PROGRAM = """
from tallygram.cli.main import main
from tallygram.execution.limits import get_peak_resident_bytes
print(max(main(arguments) for arguments in {}), get_peak_resident_bytes())
"""


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory, lines = tmp_path_factory.mktemp("models"), make_zipf_lines(6000, 200)
    model = tg.train(lines[100:], 4)
    for name in ("a.tgm", "a.trie", "a.arpa"):
        model.save(directory / name)
    model.save(directory / "compact.tgm.gz", compact=True)
    tg.train([*lines[20:100], "other words"], 3, min_count=2).save(directory / "b.tgm")
    (directory / "dev.txt").write_text("\n".join(lines[:20]))
    # Overwrite every other trigram, so that there are duplicates, missing prefixes and suffixes.
    sections = (directory / "a.arpa").read_text().split("\n\n")
    heading, *entries = sections[3].splitlines()
    sections[3] = "\n".join([heading, *(entries[i & -2] for i in reversed(range(len(entries))))])
    (directory / "irregular.arpa").write_text("\n\n".join(sections))
    return directory


@pytest.mark.parametrize("command", COMMANDS)
def test_output_is_the_same_in_small_chunks_of_temporary_files(
    command, model_directory, cli, monkeypatch
):
    monkeypatch.chdir(model_directory)
    arguments = command.split()
    output_path = model_directory / arguments[-1]
    cli(*arguments, "--threads", "1")
    expected = output_path.read_bytes()
    output_path.unlink()
    for module in (chunks, linked_model, level_merging):
        monkeypatch.setattr(module, "CHUNK_LENGTH", 256)
    monkeypatch.setattr(linked_model, "_PARTITION_SAMPLE_STEP", 8)
    monkeypatch.setattr(paging, "_MIN_MAPPED_BYTES", 4096)
    monkeypatch.setattr(paging, "_MARGIN_BYTES", 10**12)  # Release pages at every checkpoint.
    cli(*arguments, "--threads", "3", "--memory", "1T")
    assert output_path.read_bytes() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs MADV_DONTNEED")
def test_suggested_limit_suffices_and_is_kept(tmp_path):
    (tmp_path / "text.txt").write_bytes(make_random_text(700_000, 3000))
    tg.train(tmp_path / "text.txt", 5, method="witten-bell").save(path := str(tmp_path / "a.tgm"))
    mix = ["mix", path, path, "-o", str(tmp_path / "out.tgm")]
    refusal = run_python(PEAK_MEMORY_PROGRAM.format([[*mix, "--memory", "1M"]]))
    assert not (tmp_path / "out.tgm").exists()
    megabytes = int(re.search(r"too little for mixing.* --memory (\d+)M", refusal.stderr)[1])
    result = run_python(PEAK_MEMORY_PROGRAM.format([[*mix, "--memory", f"{megabytes}M"]]))
    status, peak_bytes = map(int, result.stdout.split()[-2:])
    assert status == 0
    assert peak_bytes <= megabytes * 10**6
