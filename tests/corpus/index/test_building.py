import os
import random

import pytest
from measuring import TALLYGRAM, measure_command
from processes import make_random_text

import tallygram as tg
from tallygram.corpus.index import building
from tallygram.lm.training.external import reading

LIMIT_MEGABYTES = 170


@pytest.mark.process
def test_peak_memory_stays_within_the_limit(write_file, tmp_path):
    text_path = write_file("text", make_random_text(1_000_000, 20_000) * 8)
    (spill_directory := tmp_path / "spill").mkdir()
    tg.build_index(["a b a b"])  # Compiles the kernels, which takes more memory than the limit.
    command = [*TALLYGRAM, "index", "-", "-o", tmp_path / "corpus.tgi"]
    command += ["--memory", f"{LIMIT_MEGABYTES}M", "--temp-dir", spill_directory]
    assert measure_command(command, text_path).megabytes <= LIMIT_MEGABYTES
    assert not os.listdir(spill_directory)
    index = tg.load_index(tmp_path / "corpus.tgi")
    assert index.shards > 1
    assert index.count("w77") == text_path.read_bytes().count(b" w77 ")


def test_a_document_that_exceeds_a_shard_is_rejected(build_sharded_index):
    with pytest.raises(tg.TextError, match="A document has 31 tokens"):
        build_sharded_index(["a b", "a " * 30, "b"], 20)


def test_split_sentences_joins_wrapped_lines(write_file):
    paths = [write_file(name, "It was a red\nfox. It ran.\n\nThe end.\n") for name in "ab"]
    matches = tg.build_index(paths, split_sentences=True).find("The end.")
    assert [(match.file, match.line) for match in matches] == [(str(path), 3) for path in paths]
    assert tg.build_index(paths, split_sentences=True).count("red fox.") == 2


@pytest.mark.process
def test_a_cluster_gives_the_same_results(write_file, monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(reading, "SHARD_BYTES_RANGE", (1000, 1000))
    monkeypatch.setattr(building, "_MIN_TOKENS_PER_WORKER", 100)
    rng = random.Random(0)
    lines = [" ".join(map(str, rng.choices(range(30), k=rng.randrange(9)))) for _ in range(500)]
    records = "".join(f'{{"text": "{line}\\n{line}"}}\n' for line in lines)
    paths = [write_file("a.txt", "\n".join(lines)), write_file("b.jsonl", records)]
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(processes=False, set_as_default=False, **options) as client:
        tg.build_index(paths, client=client).save(tmp_path / "corpus.tgi")
        assert tg.build_index(lines, client=client).tokens == len(" ".join(lines).split())
    actual, expected = tg.load_index(tmp_path / "corpus.tgi"), tg.build_index(paths)
    assert (actual.shards, actual.tokens, actual.lines) == (2, expected.tokens, expected.lines)
    for phrase in ("7", "3 4", "29 1"):
        assert actual.find(phrase, 1000) == expected.find(phrase, 1000) != []
