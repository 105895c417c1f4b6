"""The forms of labels and logits that `Decoder` accepts, its errors, and `tallygram decode`."""

import gzip
import io
import json
import string
from types import SimpleNamespace

import numpy as np
import pytest
from fuzzing import fuzz_parser
from samples import make_zipf_lines

import tallygram as tg

LABELS = ["<pad>", "|", "a", "b"]
VOCABULARY = {"b": 3, "<pad>": 0, "a": 2, "|": 1}
AB_LOGITS, B_A_LOGITS = (9 * np.eye(4, dtype=np.float32)[row] for row in ([2, 3], [3, 1, 2]))
# Acoustically "ba" is a little more probable than "ab", which the model prefers.
AMBIGUOUS_LOGITS = np.array([[0, 0, 8, 9], [0, 0, 9, 8.5]], np.float32)


@pytest.fixture(scope="module")
def model():
    return tg.train(["ab"] * 20 + ["b a"], 2, method="witten-bell")


@pytest.fixture
def run_decode(cli, model, tmp_path, monkeypatch):
    """Return a function that runs the command in a directory with a model, labels and logits."""
    monkeypatch.chdir(tmp_path)
    model.save("model.tgm")
    (tmp_path / "labels.json").write_text(json.dumps(LABELS))
    np.savez("test.npz", u1=AMBIGUOUS_LOGITS, u2=B_A_LOGITS, u3=np.empty((0, 4)))
    return lambda line, **options: cli(
        "decode", *line.split(), "--labels", "labels.json", **options
    )


def serialize_arrays(save, *arrays, **named_arrays):
    save(file := io.BytesIO(), *arrays, **named_arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.json", "\ufeff" + json.dumps(LABELS, indent=1).replace("\n", "\r\n")),
        ("vocab.json", json.dumps(VOCABULARY)),
        ("vocab.json.gz", gzip.compress(json.dumps(VOCABULARY).encode())),
        ("id2label.json", json.dumps(dict(enumerate(LABELS)))),
        ("alphabet.json", json.dumps({"labels": LABELS, "is_bpe": False})),
        ("tokenizer.json", json.dumps({"model": {"vocab": [[label, -1] for label in LABELS]}})),
        ("tokens.txt", "<pad> 0\r\n| 1\r\nb 3\r\na 2\r\n"),
        ("labels.txt", "\n".join(LABELS) + "\n\n"),
    ],
)
def test_label_files_give_the_labels_in_column_order(write_file, name, content):
    assert tg.Decoder(None, write_file(name, content)).labels == tuple(LABELS)


def test_tokenizers_processors_and_added_tokens_give_the_labels(write_file):
    tokenizer = SimpleNamespace(get_vocab=lambda: VOCABULARY)
    for labels in (VOCABULARY, tokenizer, SimpleNamespace(tokenizer=tokenizer), np.array(LABELS)):
        assert tg.Decoder(None, labels).labels == tuple(LABELS)
    write_file("added_tokens.json", '{"<s>": 4, "</s>": 5}')
    decoder = tg.Decoder(None, write_file("vocab.json", json.dumps(VOCABULARY)))
    assert decoder.decode_batch([AB_LOGITS, np.pad(AB_LOGITS, [(0, 0), (0, 2)])]) == ["ab", "ab"]


def test_blank_may_be_any_label_or_an_extra_column():
    assert tg.Decoder(None, ["-", "|", "a", "b"], blank="-").decode(B_A_LOGITS) == "b a"
    assert tg.Decoder(None, LABELS[1:], blank=3).decode(np.roll(B_A_LOGITS, -1, 1)) == "b a"


def test_dtype_memory_layout_and_normalization_do_not_matter():
    decoder = tg.Decoder(None, LABELS)
    with np.errstate(divide="ignore"):
        log_probs = np.log(B_A_LOGITS / 9)
    utterances = [B_A_LOGITS.astype(dtype) for dtype in (np.float16, ">f8", np.int8)]
    utterances += [np.asfortranarray(B_A_LOGITS), B_A_LOGITS[None], B_A_LOGITS.tolist()]
    utterances += [log_probs, np.nan_to_num(log_probs.astype(float)), B_A_LOGITS + 1e4]
    assert {*map(decoder.decode, utterances), *decoder.decode_batch(iter(utterances))} == {"b a"}


@pytest.mark.parametrize(
    ("padding", "lengths"), [(np.nan, np.array([2, 3])), (-100, None), (0, None)]
)
def test_padding_is_not_decoded(model, padding, lengths):
    batch = np.full((2, 20, 4), padding, np.float32)
    batch[0, :2], batch[1, :3] = AB_LOGITS, B_A_LOGITS
    assert tg.Decoder(model, LABELS).decode_batch(batch, lengths=lengths) == ["ab", "b a"]


@pytest.mark.parametrize(
    ("logits", "message"),
    [
        (np.zeros((9, 5)), "5 columns, but there are 4 labels"),
        (np.zeros((9, 3)), "3 columns, but there are 4 labels"),
        (np.zeros((4, 9)), "Transpose"),
        (np.zeros(4), r"shape \(4,\)"),
        ([[0, 0, 0, 1], [0]], "cannot be converted"),
        ([[0, 5, 0, 0], [0, np.nan, 0, 0]], "frame 1 has NaN"),
        ([[0, 5, 0, 0], [0, -np.nan, 9, 0]], "frame 1 has NaN"),
        ([[0, np.inf, 0, 0]], r"frame 0 has \+inf"),
        ([[-np.inf] * 4], "frame 0 has only -inf"),
        ([[0.1, 0.2, 0.3, 0.4]], "holds probabilities"),
    ],
)
def test_invalid_logits_are_rejected(logits, message):
    decoder = tg.Decoder(None, LABELS)
    for decode in (decoder.decode, decoder.decode_nbest):
        with pytest.raises(tg.OptionError, match=message):
            decode(logits)
    with pytest.raises(tg.OptionError, match=rf"logits\['bad'\].*{message}"):
        decoder.decode_batch({"first": AB_LOGITS, "bad": logits, "last": AB_LOGITS})
    assert decoder.decode(AB_LOGITS) == "ab"


@pytest.mark.parametrize("lengths", [[2], [2, 3], [2, -1], [2, 0.5]])
def test_invalid_lengths_are_rejected(lengths):
    with pytest.raises(tg.OptionError, match="length"):
        tg.Decoder(None, LABELS).decode_batch([AB_LOGITS] * 2, lengths=lengths)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["<pad>", "|", "A", "B"]}, "case of the labels.*'ab'"),
        ({"labels": ["<pad>", "|", "а", "б"]}, "cannot produce most"),
        ({"labels": LABELS[1:]}, "Set blank"),
        ({"labels": [*LABELS, "a b"]}, "spans several words"),
        ({"labels": {"<pad>": 0, "a": 2}}, "from 0 to 1"),
        ({"labels": {"eng": VOCABULARY, "fra": VOCABULARY}}, "'eng', 'fra'"),
        ({"labels": [0, 1]}, "valid string"),
        ({"blank": "-"}, "not one of the labels"),
        ({"hotwords": "ab"}, "list of strings"),
        ({"hotwords": ["abé"]}, "character 'é'"),
        ({"alpha": -1}, "alpha"),
        ({"beta": np.nan}, "beta"),
        ({"beam": 0}, "beam"),
        ({"token_unit": "piece"}, "token_unit"),
    ],
)
def test_invalid_options_are_rejected(model, options, message):
    with pytest.raises(tg.OptionError, match=message):
        tg.Decoder(model, **{"labels": LABELS} | options)


def test_models_that_could_mislead_the_search_are_rejected():
    letters = string.ascii_lowercase
    with pytest.raises(tg.OptionError, match="case of the labels"):
        tg.Decoder(tg.train([letters], 1), ["", " ", *string.ascii_letters])
    with pytest.raises(tg.OptionError, match="case of the labels"):
        tg.Decoder(tg.train([letters], 1, tokenizer="chars"), ["", " ", *letters.upper()])
    character_model = tg.train([list(letters)], 1)
    with pytest.raises(tg.OptionError, match="--token-unit"):
        tg.Decoder(character_model, ["", " ", *letters])
    decoder = tg.Decoder(character_model, ["", " ", *letters], token_unit="label")
    [best] = decoder.decode_nbest(30 * np.eye(28)[[2, 3]])
    assert best.lm_log10_prob == pytest.approx(character_model.score("a b"))


def test_blank_in_another_column_is_rejected():
    letters, blank = list("abcdefghijkl"), 12
    logits = 9.0 * np.eye(13)[[label for index in range(36) for label in (index % 12, blank)]]
    assert tg.Decoder(None, [*letters, "<pad>"]).decode(logits) == "abcdefghijkl" * 3
    decoder = tg.Decoder(None, ["<pad>", *letters])
    for decode in (decoder.decode, lambda logits: decoder.decode_batch([logits] * 2)):
        with pytest.raises(tg.OptionError, match=r"set blank \(--blank\) to 12"):
            decode(logits)


def test_tune_returns_a_new_decoder_and_pairs_references_by_id(model):
    decoder = tg.Decoder(model, LABELS, alpha=0, beta=0, oov_penalty=0)
    logits = {f"u{index}": AMBIGUOUS_LOGITS for index in range(9)} | {"other": B_A_LOGITS}
    references = {"other": "B A"} | {f"u{index}": "AB" for index in range(9)}
    tuned = decoder.tune(logits, references)
    assert (decoder.decode(AMBIGUOUS_LOGITS), tuned.decode(AMBIGUOUS_LOGITS)) == ("ba", "ab")
    assert [system.score for system in tuned.tuning.evaluation.systems] == [9 / 11, 0]
    assert (decoder.tuning, tuned.tuning.alpha) == (None, tuned.alpha)
    with pytest.raises(tg.TextError):
        decoder.tune([AB_LOGITS], ["ab", "ab"])


def test_command_writes_id_text_lines_json_and_nbest_rows(run_decode, cli, write_file):
    assert run_decode("model.tgm test.npz").stdout == "u1 ab\nu2 b a\nu3\n"
    piped_file = gzip.compress(serialize_arrays(np.savez, u1=AMBIGUOUS_LOGITS))
    assert run_decode("none -", stdin=piped_file).stdout == "u1 ba\n"
    write_file("hotwords.txt", "\ufeffB\r\n\r\n")
    assert run_decode("none test.npz --hotwords hotwords.txt").stdout.startswith("u1 b\n")
    transcript = json.loads(run_decode("model.tgm test.npz --json").stdout)["transcripts"][1]
    assert (transcript["id"], transcript["text"]) == ("u2", "b a")
    assert transcript["hypotheses"][0]["words"][1] == {"word": "a", "start": 2, "stop": 3}
    assert run_decode("none test.npz --nbest 5 -o nbest.tsv").status == 0
    rescored = cli("rescore", "model.tgm", "nbest.tsv", "--alpha", 1)
    assert rescored.stdout == "u1 ab\nu2 b a\nu3\n"


def test_command_reports_tuning_on_stderr(run_decode, write_file):
    write_file("dev.ref", "u3\nu2 b a\nu1 ab\n")
    result = run_decode("model.tgm test.npz --tune test.npz dev.ref")
    assert result.stdout == "u1 ab\nu2 b a\nu3\n"
    assert "without model" in "".join(result.messages)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.tgm labels.json", "not a NumPy file"),
        ("model.tgm test.npz test.npz", "distinct id"),
        ("model.tgm test.npz -o test.npz", "also an input"),
        ("model.tgm objects.npz", "cannot load this as numbers"),
        ("model.tgm test.npz --tune test.npz dev.ref --alpha 1", "--tune fits"),
        ("none test.npz --tune test.npz dev.ref", "model is None"),
    ],
)
def test_command_rejects_invalid_input(run_decode, line, message):
    np.savez("objects.npz", u1=np.array([{}]))
    result = run_decode(line)
    assert (result.status, result.stdout) == (1, "")
    assert message in result.messages[0]


@pytest.mark.filterwarnings("ignore")  # NumPy warns about some damaged headers.
def test_fuzzed_logit_files_give_transcripts_or_errors(write_file):
    decoder = tg.Decoder(None, LABELS)
    seeds = [
        serialize_arrays(np.save, AB_LOGITS),
        serialize_arrays(np.savez_compressed, u1=AB_LOGITS, u2=B_A_LOGITS),
    ]
    fuzz_parser(lambda data: decoder.decode_batch(write_file("logits.npz", data), 1), seeds)


def test_fuzzed_label_files_give_decoders_or_errors(write_file):
    tokenizer = {"model": {"vocab": VOCABULARY}, "added_tokens": [{"id": 4, "content": "▁a"}]}
    seeds = [json.dumps(LABELS), json.dumps(tokenizer), "<blk> 0\n▁a 1\n##b 2\n"]
    fuzz_parser(lambda data: tg.Decoder(None, write_file("labels", data)), seeds)


def test_word_model_is_rejected_for_an_unsegmented_script():
    labels = ["<pad>", *map(chr, range(0x4E00, 0x4F00))]
    with pytest.raises(tg.OptionError, match="no label marks a word boundary"):
        tg.Decoder(tg.train(["一丁 七万"], 1), labels)


def test_subword_model_requires_the_labels_of_its_own_tokenizer(tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    lines = make_zipf_lines(2000, 200)
    for size in (20, 60):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_prefix=str(tmp_path / str(size)),
            vocab_size=size,
            model_type="bpe",
            minloglevel=2,
        )
    model = tg.train(lines, 3, tokenizer=(path := tmp_path / "20.model"))
    ids = sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(lines[0])
    logits = 30 * np.eye(21)[[label for piece_id in ids for label in (piece_id, 20)]]
    [best] = tg.Decoder(model, path, blank=20).decode_nbest(logits, 1)
    assert (best.text, best.lm_log10_prob) == (lines[0], pytest.approx(model.score(lines[0])))
    assert model.score_batch([ids]) == pytest.approx([best.lm_log10_prob])
    with pytest.raises(tg.OptionError, match="not pieces of the model's tokenizer"):
        tg.Decoder(model, tmp_path / "60.model", blank=60)
