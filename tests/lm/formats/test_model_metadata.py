"""The tokenizer and settings are preserved by every format, and by every command that saves."""

import gzip
import json
import pickle
import shutil

import pytest
from fuzzing import fuzz_parser
from peer_process import score_with_kenlm
from samples import SAMPLE_ARPA, force_external_training
from xopen import xopen

import tallygram as tg
from tallygram import kenlm
from tallygram.lm.formats import metadata

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")

TRAINING_TEXT = ["The red fox, they say, ran.", "The old Hen ran!", "A red hen? The fox ran."] * 3
TEST_TEXT = ["THE Red fox, ran!", "A hen ran."]
FILE_NAMES = ["m.arpa", "m.arpa.gz", "m.bin", "m.bin.zst", "m.tgm"]
WORD_OPTIONS = {"tokenizer": "words", "lowercase": True}


def make_tokenizer_json(padding_bytes=0):
    characters = sorted({*"".join(TRAINING_TEXT + TEST_TEXT)})
    vocabulary = {token: index for index, token in enumerate([*characters, "an"])}
    unused_stages = ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor")
    model = {"type": "BPE", "vocab": vocabulary, "merges": [["a", "n"]]}
    content = {"version": "1.0", "added_tokens": [], "decoder": {"type": "Fuse"}, "model": model}
    return json.dumps(content | dict.fromkeys(unused_stages)) + " " * padding_bytes


@pytest.fixture
def subword_path(write_file):
    pytest.importorskip("tokenizers")
    return write_file("my tokenizer.json", make_tokenizer_json())


@pytest.fixture(params=["words", "lowercase", "chars", "subwords"])
def text_options(request):
    if request.param == "subwords":
        return {"tokenizer": request.getfixturevalue("subword_path"), "lowercase": True}
    by_name = {"words": WORD_OPTIONS, "lowercase": {"lowercase": True}}
    return by_name.get(request.param, {"tokenizer": "chars"})


def assert_same_scores(actual, expected):
    assert (actual.tokenizer, actual.lowercase) == (expected.tokenizer, expected.lowercase)
    assert actual.score_batch(TEST_TEXT) == pytest.approx(expected.score_batch(TEST_TEXT))


@pytest.mark.parametrize("name", FILE_NAMES)
def test_tokenizer_survives_saving_and_pickling(text_options, tmp_path, name):
    model = tg.train(TRAINING_TEXT, 3, **text_options)
    model.save(tmp_path / name)
    loaded = tg.load(tmp_path / name)
    assert_same_scores(loaded, model)
    assert_same_scores(unpickled := pickle.loads(pickle.dumps(loaded)), model)
    assert loaded.settings == unpickled.settings == model.settings


def test_tokenizer_survives_training_on_disk(tmp_path):
    expected = tg.train(TRAINING_TEXT, 3, **WORD_OPTIONS)
    with force_external_training(1 << 20):
        model = tg.train(TRAINING_TEXT, 3, **WORD_OPTIONS)
        assert type(model._loaded.storage).__name__ == "ExternalStorage"
        for name in FILE_NAMES:
            model.save(tmp_path / name)
            assert_same_scores(tg.load(tmp_path / name), expected)


@pytest.mark.parametrize("name", ["out.arpa", "out.bin"])
@pytest.mark.parametrize(
    "command",
    [["convert"], ["prune", "--threshold", 0], ["mix", "m.arpa"]],
    ids=lambda command: command[0],
)
def test_tokenizer_survives_commands(cli, tmp_path, monkeypatch, command, name):
    monkeypatch.chdir(tmp_path)
    (model := tg.train(TRAINING_TEXT, 3, **WORD_OPTIONS)).save("m.arpa")
    assert cli(*command, "m.arpa", "-o", name).status == 0
    assert_same_scores(tg.load(name), model)


def test_tokenizer_survives_build_binary(cli, tmp_path):
    (model := tg.train(TRAINING_TEXT, 3, **WORD_OPTIONS)).save(tmp_path / "m.arpa")
    assert cli("build_binary", tmp_path / "m.arpa", tmp_path / "m.bin").status == 0
    assert_same_scores(tg.load(tmp_path / "m.bin"), model)


@pytest.mark.parametrize("file_format", ["arpa", "kenlm"])
def test_tokenizer_survives_stdout(cli, write_file, file_format):
    options = ["--tokenizer", "words", "--lowercase", "-o", "-", "--format", file_format]
    output = cli("train", write_file("text", "\n".join(TRAINING_TEXT)), *options).stdout
    path = write_file("redirected", output.encode(errors="surrogateescape"))
    assert_same_scores(tg.load(path), tg.train(TRAINING_TEXT, 3, **WORD_OPTIONS))


def test_perplexity_of_a_novel_is_the_same_in_every_format(data_directory, tmp_path):
    novels = sorted((data_directory / "austen/novels").iterdir())
    model = tg.train(novels[0], 3, **WORD_OPTIONS)
    expected = model.perplexity(novels[1]).perplexity
    for name in ("m.arpa", "m.bin"):
        model.save(tmp_path / name)
        assert tg.load(tmp_path / name).perplexity(novels[1]).perplexity == pytest.approx(expected)


def test_subword_tokenizer_can_exceed_the_preamble_limit(write_file, tmp_path):
    pytest.importorskip("tokenizers")
    model = tg.train(TRAINING_TEXT, tokenizer=write_file("t.json", make_tokenizer_json(2 << 20)))
    model.save(path := tmp_path / "m.arpa")
    assert_same_scores(tg.load(path), model)
    assert max(map(len, path.read_bytes().splitlines())) < 1024
    with pytest.raises(tg.TextError, match="ARPA"):
        tg.train(path)


def test_comments_survive_windows_line_ends_and_other_comments(write_file, tmp_path):
    (model := tg.train(TRAINING_TEXT, **WORD_OPTIONS)).save(path := tmp_path / "m.arpa")
    edited = "\ufeff# A note\r\n" + path.read_text().replace("\n", "\r\n")
    assert_same_scores(tg.load(write_file("edited.arpa", edited)), model)


def test_default_options_record_nothing(tmp_path):
    tg.train(TRAINING_TEXT, **WORD_OPTIONS).save(tmp_path / "m.bin")
    for name in ("m.arpa", "m.bin"):
        tg.train(TRAINING_TEXT).save(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.arpa", "m.bin"]
    assert (tmp_path / "m.arpa").read_text().startswith("\\data\\\n")


@pytest.mark.parametrize("name", ["m.arpa", "m.bin"])
def test_kenlm_loads_files_with_metadata(text_options, tmp_path, name):
    (model := tg.train(TRAINING_TEXT, 3, **text_options)).save(path := tmp_path / name)
    token_lists = [[score.word for score in model.score_words(line)[:-1]] for line in TEST_TEXT]
    lines = [*map(" ".join, token_lists), *TEST_TEXT]
    expected = score_with_kenlm(path, lines)
    assert model.score_batch(TEST_TEXT) == pytest.approx(expected[:2])
    assert list(map(kenlm.Model(path).score, lines)) == pytest.approx(expected)


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("method", ["lidstone", "laplace", "dirichlet"])
def test_additive_method_survives_saving(tmp_path, method, name):
    parameters = {"lidstone": {"lambda_": 0.5}, "dirichlet": {"alpha": 2}}.get(method, {})
    (model := tg.train(TRAINING_TEXT, 3, method=method, **parameters)).save(tmp_path / name)
    loaded = tg.load(tmp_path / name)
    assert loaded.prob("fox,", "The red") == pytest.approx(model.prob("fox,", "The red"))
    with pytest.raises(tg.OptionError, match="only for whole histories"):
        loaded.prob("fox,", "red")
    with pytest.raises(tg.OptionError, match=f"{method} cannot be pruned"):
        tg.prune(loaded)
    if ".bin" not in name:
        assert loaded.predict("The red") == model.predict("The red")
        with pytest.raises(tg.OptionError, match="only for whole histories"):
            loaded.predict("red")


def test_binary_without_sidecar_keeps_a_built_in_tokenizer_and_the_method(tmp_path):
    model = tg.train(TRAINING_TEXT, 3, method="laplace", **WORD_OPTIONS)
    model.save(tmp_path / "m.bin")
    loaded = tg.load(shutil.copy(tmp_path / "m.bin", tmp_path / "copy.bin"))
    assert_same_scores(loaded, model)
    with pytest.raises(tg.OptionError, match="only for whole histories"):
        loaded.prob("fox", "red")


def test_binary_without_sidecar_requires_its_subword_tokenizer(subword_path, write_file, tmp_path):
    model = tg.train(TRAINING_TEXT, tokenizer=subword_path, lowercase=True)
    model.save(tmp_path / "m.bin")
    path = write_file("copy.gz", gzip.compress((tmp_path / "m.bin").read_bytes()))
    with pytest.raises(tg.ModelError, match=r"copy.gz.tallygram.json, is missing.*--tokenizer"):
        tg.load(path)
    assert_same_scores(tg.load(path, tokenizer=subword_path), model)
    (tmp_path / "link.bin").symlink_to("m.bin")
    assert_same_scores(tg.load(tmp_path / "link.bin"), model)


def test_stale_sidecar_is_never_applied(tmp_path):
    tg.train(TRAINING_TEXT, **WORD_OPTIONS).save(path := tmp_path / "m.bin")
    (default_model := tg.train(TRAINING_TEXT)).save(tmp_path / "default.bin")
    (character_model := tg.train(TRAINING_TEXT, tokenizer="chars")).save(tmp_path / "chars.bin")
    shutil.copy(tmp_path / "default.bin", path)
    with pytest.warns(tg.TallygramWarning, match="m.bin.tallygram.json is ignored"):
        assert_same_scores(tg.load(path), default_model)
    shutil.copy(tmp_path / "chars.bin", path)
    with pytest.raises(tg.ModelError, match=r"does not match .*tallygram.json.*--tokenizer"):
        tg.load(path)
    assert_same_scores(tg.load(path, tokenizer="chars"), character_model)


def test_copying_a_probing_file_updates_its_metadata(tmp_path):
    tg.train(TRAINING_TEXT).save(tmp_path / "default.bin")
    (model := tg.load(tmp_path / "default.bin", **WORD_OPTIONS)).save(tmp_path / "words.bin")
    assert_same_scores(tg.load(tmp_path / "words.bin"), model)
    tg.load(tmp_path / "words.bin", tokenizer="whitespace", lowercase=False).save(
        tmp_path / "m.bin"
    )
    assert (tmp_path / "m.bin").read_bytes() == (tmp_path / "default.bin").read_bytes()


def test_damaged_or_oversized_metadata_is_rejected(write_file, tmp_path, monkeypatch):
    with pytest.raises(tg.ModelError, match=r"`# tallygram:` lines: the record .* is damaged"):
        tg.load(write_file("m.arpa", '# tallygram: {"tokenizer":"wo\n' + SAMPLE_ARPA))
    tg.train(TRAINING_TEXT, **WORD_OPTIONS).save(tmp_path / "m.bin")
    monkeypatch.setattr(metadata, "MAX_METADATA_BYTES", 10)
    with pytest.raises(tg.ModelError, match="exceeds the limit"):
        tg.load(tmp_path / "m.bin")


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE_ARPA.replace("<unk>", "<UNK>"),
        SAMPLE_ARPA.replace("s>", "S>"),
        SAMPLE_ARPA.replace("<unk>", "<UNK>").upper(),
    ],
    ids=["unknown word", "markers", "both"],
)
def test_special_words_keep_their_case(write_file, tmp_path, content):
    def list_special_words(text):
        return {word for word in text.split() if word.startswith("<")}

    model = tg.load(write_file("source.arpa", content))
    model.save(tmp_path / "m.tgm")
    mixture = tg.mix([tg.train(["x z"]), model])
    for derived in (model, tg.load(tmp_path / "m.tgm"), tg.prune(model), mixture):
        derived.save(path := tmp_path / "m.arpa")
        assert list_special_words(path.read_text()) == list_special_words(content)
        assert path.read_text().startswith("\\data\\")
        assert tg.load(path).score("x q") == pytest.approx(derived.score("x q"))


@pytest.mark.filterwarnings("ignore:The model has the word <UNK>")
def test_unk_stays_lower_case_if_upper_case_unk_is_an_ordinary_word(write_file, tmp_path):
    components = [
        tg.load(write_file("m", SAMPLE_ARPA.replace("<unk>", "<UNK>"))),
        tg.train(["x <UNK>"]),
    ]
    (mixture := tg.mix(components)).save(tmp_path / "m.arpa")
    assert tg.load(tmp_path / "m.arpa").vocabulary == mixture.vocabulary


@pytest.mark.parametrize(
    ("names", "first_bytes"),
    [
        ("sw1.o3g.kn.gz m.lm m.LM.xz lm.gz m.arpa.txt 4gram.kn0122 lm_arpa", b"\\data\\"),
        ("m.klm m.kenlm m.arpa.bin", b"mmap lm"),
        ("m.tgm model m.lm.tgm.gz", b"\x89TGM"),
    ],
)
def test_output_name_determines_the_format(sample_arpa_path, tmp_path, names, first_bytes):
    for name in names.split():
        tg.load(sample_arpa_path).save(tmp_path / name)
        with xopen(tmp_path / name, "rb", threads=0) as file:
            assert file.read().startswith(first_bytes), name


@pytest.mark.parametrize("name", ["G.fst.txt", "model.gz", "m.fst", "m.v2"])
def test_ambiguous_output_name_requires_a_format(cli, sample_arpa_path, tmp_path, name):
    outcome = cli("convert", sample_arpa_path, "-o", path := tmp_path / name)
    assert (outcome.status != 0, path.exists()) == (True, False)
    for file_format in ("arpa", "kenlm", "native"):
        assert f"--format {file_format}" in outcome.messages[0]
        assert cli("convert", sample_arpa_path, "-o", path, "--format", file_format).status == 0
        assert tg.load(path).score("x y") == pytest.approx(-0.677781)


@pytest.mark.fuzz
@pytest.mark.parametrize("name", ["m.arpa", "m.bin"])
def test_fuzz_metadata(tmp_path, name):
    model = tg.train(TRAINING_TEXT[:1], 2, method="laplace", **WORD_OPTIONS)
    model.save(path := tmp_path / name)
    if name == "m.arpa":
        target, (sample, separator, body) = path, path.read_bytes().partition(b"\\data\\")
    else:
        target = tmp_path / f"{name}{metadata.SIDECAR_SUFFIX}"
        sample, separator, body = target.read_bytes(), b"", b""

    def load_damaged(content):
        target.unlink()
        target.write_bytes(content + separator + body)
        assert tg.load(path, threads=1).score("red fox") < 0

    fuzz_parser(load_damaged, [sample])
