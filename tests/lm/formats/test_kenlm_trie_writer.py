"""KenLM tries from `build_binary`, `train` and `convert` have the bytes that KenLM writes."""

import gzip
import json

import pytest
import reference_model
import trie_digests
from model_files import ARPA_PATH, LAYOUTS, SENTENCES, TEXT, get_binary_path
from reference_kenlm_trie import build_trie_file
from samples import force_external_training, make_zipf_lines

import tallygram as tg
from tallygram.lm.formats.kenlm import trie_writer

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")

RECORDED_DIGESTS = json.loads(trie_digests.DIGESTS_PATH.read_text())


def compute_digests(cli, arpa_path):
    digests, output_path = {}, arpa_path.with_suffix(".trie")
    for flags in trie_digests.FLAG_SETS:
        assert cli("build_binary", *flags.split(), "trie", arpa_path, output_path).status == 0
        digests[flags] = trie_digests.compute_digest(output_path)
    return digests


@pytest.mark.parametrize("name", trie_digests.RANDOM_MODELS)
def test_random_models_match_recorded_digests(cli, tmp_path, name):
    assert compute_digests(cli, trie_digests.write_model(name, tmp_path)) == RECORDED_DIGESTS[name]


@pytest.mark.parametrize("name", trie_digests.REAL_MODELS)
def test_real_models_match_recorded_digests(cli, data_directory, tmp_path, monkeypatch, name):
    monkeypatch.setattr(trie_writer, "NGRAMS_PER_CHUNK", 1000)
    arpa_path = trie_digests.write_model(name, tmp_path, data_directory)
    assert compute_digests(cli, arpa_path) == RECORDED_DIGESTS[name]


@pytest.mark.parametrize("layout", [name for name, flags in LAYOUTS.items() if "trie" in flags])
def test_lmplz_model_matches_kenlm_files(cli, tmp_path, layout):
    assert cli("build_binary", *LAYOUTS[layout], ARPA_PATH, tmp_path / "m").status == 0
    assert (tmp_path / "m").read_bytes() == get_binary_path(layout).read_bytes()


@pytest.mark.parametrize(
    ("flags", "arpa_name", "trie_name"),
    [
        ("-a 255 -q 8 -v", "filtered.arpa.gz", "filtered.trie.gz"),
        ("", "en-mixp.lm.gz", "blanks.trie.gz"),
    ],
)
def test_recipe_tries_match_kenlm_files(cli, data_directory, tmp_path, flags, arpa_name, trie_name):
    cli(
        "build_binary", *flags.split(), "trie", data_directory / "srilm" / arpa_name, tmp_path / "m"
    )
    expected = gzip.decompress((data_directory / "srilm" / trie_name).read_bytes())
    assert (tmp_path / "m").read_bytes() == expected


@pytest.mark.parametrize(
    ("quantize", "compact"), [(None, False), (None, True), (3, False), (6, True)]
)
@pytest.mark.parametrize("order", [2, 3, 6])
def test_saved_tries_match_the_reference(write_file, tmp_path, order, quantize, compact):
    for seed in range(4, 12, 2):
        entries = trie_digests.make_random_entries(order, seed, max_children=3 * seed)
        model = tg.load(write_file("m.arpa", reference_model.format_arpa(entries, order)))
        model.save(tmp_path / "m.trie", quantize=quantize, compact=compact)
        expected = build_trie_file(entries, order, quantize, 255 if compact else None)
        assert (tmp_path / "m.trie").read_bytes() == expected


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        (["--order", 1], []),
        (["--order", 4, "--prune", 0, 1, "--quantize", 8], ["-q", 8]),
        (["--method", "mle", "--compact"], ["-a", 255]),
        (["--closed-vocabulary", "--min-count", 2], []),
    ],
)
def test_train_writes_the_trie_of_its_arpa_file(cli, write_file, tmp_path, options, flags):
    text_path = write_file("text", "\n".join(TEXT))
    arpa_options = options[: -2 if "--quantize" in options else -1] if flags else options
    cli("train", text_path, *arpa_options, "-o", tmp_path / "m.arpa")
    cli("build_binary", *flags, "trie", tmp_path / "m.arpa", tmp_path / "expected")
    cli("train", text_path, *options, "-o", tmp_path / "actual", "--format", "kenlm-trie")
    assert (tmp_path / "actual").read_bytes() == (tmp_path / "expected").read_bytes()


def test_trie_converts_to_itself(cli, tmp_path):
    assert cli("convert", get_binary_path("array"), "-o", tmp_path / "m.trie").status == 0
    assert (tmp_path / "m.trie").read_bytes() == get_binary_path("trie").read_bytes()


def test_trie_is_independent_of_threads_and_memory(tmp_path):
    lines = make_zipf_lines(5000, 300)
    tg.train(lines, 3).save(tmp_path / "expected.trie", threads=1)
    with force_external_training(1 << 20):
        tg.train(lines, 3).save(tmp_path / "actual.trie", threads=3)
    assert (tmp_path / "actual.trie").read_bytes() == (tmp_path / "expected.trie").read_bytes()


def test_trie_keeps_the_tokenizer(tmp_path):
    (model := tg.train(TEXT, 3, tokenizer="words", lowercase=True)).save(tmp_path / "m.trie.gz")
    sentences = [sentence.upper() for sentence in SENTENCES]
    actual = tg.load(tmp_path / "m.trie.gz").score_batch(sentences)
    assert actual == pytest.approx(model.score_batch(sentences), rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-q 8 -b 1 trie", "must be at least 2"),
        ("-q 1 trie", "-b, which defaults to -q"),
        ("-b 8 trie", "-b requires -q"),
        ("-q 26 trie", "from 1 to 25"),
        ("-a 256 trie", "from 0 to 255"),
        ("-q 8", "-q applies only to a trie"),
    ],
)
def test_invalid_flags_are_rejected(cli, tmp_path, flags, message):
    result = cli("build_binary", *flags.split(), ARPA_PATH, tmp_path / "m")
    assert (result.status, list(tmp_path.iterdir())) == (1, [])
    assert message in result.messages[0]
