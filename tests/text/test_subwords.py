"""Subword tokenizers, compared with the output of their libraries."""

import io
import json
import pickle
import re
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallygram as tg
from tallygram.lm.formats import model_storage
from tallygram.lm.formats.model_storage import ResidentStorage
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.text import subwords
from tallygram.text.tokenizer import Tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")

TRAINING_LINES = [
    f"{subject} {verb} {noun_phrase}."
    for subject in ("The red fox", "An old hen", "the Owl", "Žofie")
    for verb in ("sees", "has seen", "seeks")
    for noun_phrase in ("the seeds", "red foxes", "an owl")
]
TEST_LINES = ["The old owl seeks  a hen.", " Žofie has 9 猫s", "seen"]


def train_sentencepiece(**options):
    sentencepiece, file = pytest.importorskip("sentencepiece"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TRAINING_LINES),
        model_writer=file,
        vocab_size=60,
        hard_vocab_limit=False,
        model_type="bpe",
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return file.getvalue()


def make_tokenizer_json(model, **components):
    names = ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder")
    return json.dumps(
        {"version": "1.0", "added_tokens": [], **dict.fromkeys(names)} | components | model
    )


def make_bpe_model(alphabet, merges, **options):
    tokens = dict.fromkeys([*alphabet, *("".join(pair) for pair in merges)])
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    return {"model": {"type": "BPE", "vocab": vocabulary, "merges": merges, **options}}


def make_byte_level_json(**options):
    """Return a GPT-2 style `tokenizer.json`, which maps each byte to a printable character."""
    alphabet = [
        chr(code_point) for code_point in (*range(33, 127), *range(161, 173), *range(174, 324))
    ]
    merges = [["Ġ", "s"], ["e", "e"], ["Ġs", "ee"], ["h", "e"], ["T", "he"], ["Ġ", "o"]]
    component = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    components = {"pre_tokenizer": component, "decoder": component} | options.pop("components", {})
    return make_tokenizer_json(make_bpe_model(alphabet, merges, **options), **components)


def encode_with_library(tokenizer_path, text):
    if tokenizer_path.suffix == ".model":
        import sentencepiece

        return sentencepiece.SentencePieceProcessor(model_file=str(tokenizer_path)).encode(
            text, out_type=str
        )
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return [tokenizer.id_to_token(token_id) for token_id in tokenizer.encode(text).ids]


@pytest.fixture(scope="module")
def tokenizer_files():
    pytest.importorskip("tokenizers")
    return {"sp.model": train_sentencepiece(), "tokenizer.json": make_byte_level_json()}


@pytest.fixture(params=["sp.model", "tokenizer.json"])
def tokenizer_path(request, tokenizer_files, write_file):
    return write_file(request.param, tokenizer_files[request.param])


def test_training_and_scoring_use_the_library_pieces(tokenizer_path):
    model = tg.train(TRAINING_LINES, 3, tokenizer=tokenizer_path)
    reference = tg.train([encode_with_library(tokenizer_path, line) for line in TRAINING_LINES], 3)
    assert model.vocabulary == reference.vocabulary
    expected = [reference.score(encode_with_library(tokenizer_path, line)) for line in TEST_LINES]
    assert [model.score(line) for line in TEST_LINES] == expected
    assert model.score_batch(TEST_LINES).tolist() == expected
    assert model.score(encode_with_library(tokenizer_path, TEST_LINES[0])) == expected[0]
    *context, word = encode_with_library(tokenizer_path, "The red fox")
    assert model.prob(word, context) == reference.prob(word, context)
    context = ["<s>", *encode_with_library(tokenizer_path, "The")]
    assert model.distribution("<s> The").tolist() == reference.distribution(context).tolist()


def test_native_file_embeds_its_tokenizer(tokenizer_path, tmp_path, monkeypatch):
    model = tg.train(TRAINING_LINES, 2, tokenizer=tokenizer_path, lowercase=True)
    expected = model.score_batch(TEST_LINES).tolist()
    model.save(tmp_path / "model.tgm")
    tokenizer_path.unlink()
    assert str(tmp_path).encode() not in (tmp_path / "model.tgm").read_bytes()
    loaded = tg.load(tmp_path / "model.tgm")
    copies = [loaded, pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(loaded))]
    monkeypatch.setattr(model_storage, "_MAX_INLINE_PICKLE_BYTES", 0)
    for copy in [*copies, pickle.loads(pickle.dumps(loaded))]:
        assert copy.score_batch(TEST_LINES).tolist() == expected
    assert loaded.tokenizer == (
        "sentencepiece" if tokenizer_path.suffix == ".model" else "huggingface"
    )
    assert tg.load(tmp_path / "model.tgm", lowercase=False).score(TEST_LINES[0]) != expected[0]


def test_case_is_folded_in_text_but_not_in_pieces(tokenizer_path):
    model = tg.train(TRAINING_LINES, 2, tokenizer=tokenizer_path, lowercase=True)
    assert model.score("THE Red FOX") == model.score(
        encode_with_library(tokenizer_path, "the red fox")
    )
    assert all(word in model for word in model.vocabulary[3:])


def test_line_ends_blank_lines_and_markers_change_nothing(tokenizer_path, write_file):
    expected_model = tg.train(TRAINING_LINES, 2, tokenizer=tokenizer_path)
    for lines in (
        "\ufeff" + "\r\n \t\r\n".join(TRAINING_LINES),
        "".join(f"<s> {line} </s> \n" for line in TRAINING_LINES),
    ):
        model = tg.train(write_file("text.txt", lines), 2, tokenizer=tokenizer_path)
        assert (
            model.score_batch(TEST_LINES).tolist()
            == expected_model.score_batch(TEST_LINES).tolist()
        )
    assert [score.word for score in expected_model.score_words("An <unk> sees") if score.oov] == [
        "<unk>"
    ]
    with pytest.warns(tg.TallygramWarning, match="Dropped 1 sentence marker"):
        assert expected_model.score("An <s> owl") == expected_model.score("An owl")


def test_white_space_and_marker_pieces_are_escaped(tokenizer_files, write_file, tmp_path):
    merges = [["a", "\t"], ["<", "s"], ["<s", ">"]]
    content = make_tokenizer_json(
        make_bpe_model(["[UNK]", *"ab \t\r<s>"], merges, unk_token="[UNK]"),
        normalizer={"type": "NFKC"},
        decoder={"type": "Fuse"},
    )
    tokenizer = Tokenizer(tokenizer_path := write_file("whitespace-pieces.json", content))
    assert tokenizer.split("a\tb ＜s＞\rbz") == ["a␉", "b", "␠", "<s>␛", "␍", "b", "<unk>"]
    assert tokenizer.join(["<s>", "a␉", "b", "␠", "<s>␛"]) == "a\tb <s>"
    model = tg.train(["a\tb ＜s＞", "b b"], 2, tokenizer=tokenizer_path)
    assert model.prob(" ", "b") == model.prob("␠", ["b"]) > 0.3
    model.save(tmp_path / "model.arpa")
    assert tg.load(tmp_path / "model.arpa").score("b ＜s＞") == model.score("b ＜s＞")

    unnormalized_model_bytes = train_sentencepiece(
        normalization_rule_name="identity", user_defined_symbols=["x\ty"]
    )
    tokenizer = Tokenizer(write_file("unnormalized.model", unnormalized_model_bytes))
    assert tokenizer.split("x\ty\v") == ["▁", "x␉y", "␋"]
    assert tokenizer.join(["▁", "x␉y", "␋"]) == "x\ty\v"
    assert Tokenizer(write_file("sp.model", tokenizer_files["sp.model"])).split("＜s＞")[1:] == [
        "<",
        "s",
        ">",
    ]


@pytest.fixture(scope="module")
def byte_level_tokenizer(tokenizer_files):
    return Tokenizer(
        subwords.SubwordTokenizer("huggingface", tokenizer_files["tokenizer.json"].encode(), "gpt")
    )


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\n\r\ufeff<")).filter(str.strip))
def test_join_inverts_split(byte_level_tokenizer, text):
    assert byte_level_tokenizer.join(byte_level_tokenizer.split(text)) == text


@pytest.mark.parametrize("text", ["a\n\nb", "The\r\nowl sees", "\nif a:\n\tb"])
def test_line_feeds_in_a_string_reach_the_tokenizer(text, tokenizer_files, write_file):
    tokenizer_path = write_file("tokenizer.json", tokenizer_files["tokenizer.json"])
    model, expected = (
        tg.train([text, *TRAINING_LINES], 2, tokenizer=tokenizer_path),
        encode_with_library(tokenizer_path, text),
    )
    assert "Ċ" in expected
    assert [score.word for score in model.score_words(text)] == [*expected, "</s>"]
    assert not any(score.oov for score in model.score_words(text))
    assert model.score_batch(["a", text]).tolist() == [model.score("a"), model.score(expected)]
    assert model.distribution("a\n").tolist() == model.distribution(["a", "Ċ"]).tolist()


def test_rejected_embedded_tokenizer_reports_the_library_message(write_file, tmp_path):
    """tokenizers 0.23 reads this file, and 1.0 does not."""
    tokenizers = pytest.importorskip("tokenizers")
    digits = {"type": "Digits", "individual_digits": True}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    pre_tokenizer = {"type": "Sequence", "pretokenizers": [digits, metaspace]}
    content = make_tokenizer_json(make_bpe_model("▁a1", []), pre_tokenizer=pre_tokenizer)
    stored = tg.train([["▁", "a", "1"]], 2)._loaded.stored
    tokenizer = Tokenizer(subwords.SubwordTokenizer("huggingface", content.encode(), "old.json"))
    tg.Model(LoadedModel(ResidentStorage(stored._replace(tokenizer=tokenizer)))).save(
        tmp_path / "model.tgm"
    )
    model = tg.load(tmp_path / "model.tgm")
    if tokenizers.__version__.startswith("0."):
        assert model.score("a") == model.score(["▁", "a"])
        return
    with pytest.raises(ValueError, match="Metaspace") as library_error:
        tokenizers.Tokenizer.from_str(content).compile()
    with pytest.raises(tg.OptionError, match=r"tokenizers>=0\.23,<0\.24") as error:
        model.score("a")
    assert str(library_error.value) in str(error.value)


def test_truncation_padding_and_dropout_are_disabled(byte_level_tokenizer, write_file):
    components = {
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 99},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "!",
        },
        "post_processor": {"type": "BertProcessing", "sep": ["!", 0], "cls": ["!", 0]},
    }
    content = "\ufeff" + make_byte_level_json(components=components, dropout=0.9)
    assert Tokenizer(write_file("t.json", content)).split(
        TRAINING_LINES[0]
    ) == byte_level_tokenizer.split(TRAINING_LINES[0])


def test_tokenizers_are_equal_if_their_bytes_are(tokenizer_path, write_file):
    first = tg.train(TRAINING_LINES, 1, tokenizer=tokenizer_path)
    second = tg.train(TRAINING_LINES, 2, tokenizer=write_file("copy", tokenizer_path.read_bytes()))
    assert tg.compare({"1": first, "2": second}, TRAINING_LINES).best.name == "2"
    other = tg.train(
        TRAINING_LINES,
        2,
        tokenizer=write_file("other", train_sentencepiece(add_dummy_prefix=False)),
    )
    with pytest.raises(tg.OptionError, match="differ in tokenizer"):
        tg.compare({"1": first, "2": other}, TRAINING_LINES)


def test_tokenizer_object_equals_its_saved_file(tokenizer_files, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_str(tokenizer_files["tokenizer.json"])
    tokenizer.save(str(saved_path := tmp_path / "tokenizer.json"))
    assert Tokenizer(tokenizer) == Tokenizer(saved_path)
    expected = tg.train(TRAINING_LINES, 2, tokenizer=saved_path)
    expected.save(tmp_path / "expected.tgm")
    tg.train(TRAINING_LINES, 2, tokenizer=tokenizer).save(tmp_path / "actual.tgm")
    assert (tmp_path / "actual.tgm").read_bytes() == (tmp_path / "expected.tgm").read_bytes()
    expected.save(tmp_path / "model.arpa")
    loaded = tg.load(tmp_path / "model.arpa", tokenizer=tokenizer)
    assert loaded.score_batch(TEST_LINES) == pytest.approx(expected.score_batch(TEST_LINES))


def test_unserializable_tokenizer_object_is_rejected():
    class UnserializableTokenizer:
        def to_str(self, pretty=False):
            raise RuntimeError("custom component")

    with pytest.raises(tg.OptionError, match=r"cannot be serialized .*\(custom component\)"):
        tg.train(TRAINING_LINES, tokenizer=UnserializableTokenizer())
    with pytest.raises(tg.OptionError, match="is not a tokenizer"):
        tg.train(TRAINING_LINES, tokenizer=object())


def test_counts_keep_their_tokenizer(tokenizer_path):
    counts, model = (
        tg.count(TRAINING_LINES, 6, tokenizer=tokenizer_path),
        tg.train(TRAINING_LINES, 2, tokenizer=tokenizer_path),
    )
    tokenizer_path.unlink()
    assert counts["<s> The"] == 9
    assert tg.train(counts, 2).score(TEST_LINES[0]) == model.score(TEST_LINES[0])


def test_generated_text_is_decoded(tokenizer_path):
    model = tg.train(TRAINING_LINES[:1], 12, method="mle", tokenizer=tokenizer_path)
    assert model.generate(prompt="The red") == TRAINING_LINES[:1]
    model = tg.train(TRAINING_LINES, 3, tokenizer=tokenizer_path)
    assert model.generate(prompt="The ﬁne 猫")[0].startswith("The ﬁne 猫")


def test_leading_space_matches_the_word_start_symbol(tokenizer_path):
    model = tg.train(TRAINING_LINES, 3, tokenizer=tokenizer_path)
    piece = encode_with_library(tokenizer_path, "fox sees")[
        len(encode_with_library(tokenizer_path, "fox"))
    ]
    assert (piece[1:4], piece in model) == ("see", True)
    assert model.prob(f" {piece[1:]}", "fox") == model.prob(piece, "fox") > 0.1
    for prefix in ("se", " se", piece):
        assert piece in [prediction.word for prediction in model.predict("fox", prefix=prefix)]


def test_displayed_word_probabilities_include_the_word_boundary(tokenizer_path):
    model = tg.train(TRAINING_LINES, 20, method="mle", tokenizer=tokenizer_path)
    for words, probs in [("Žofie sees an", [1 / 4, 1 / 3, 1 / 3]), ("Žofie see", [1 / 4, 0])]:
        assert [
            10**word_score.log10_prob for word_score in model.score_displayed(words)
        ] == pytest.approx(probs)


def test_displayed_scores_reject_pieces_that_span_spaces(tokenizer_files, write_file):
    content = make_tokenizer_json(make_bpe_model("ab ", [["b", " "]]), decoder={"type": "Fuse"})
    model = tg.train(["ab ab"], tokenizer=write_file("t.json", content))
    with pytest.raises(tg.TextError, match="reach across spaces"):
        model.score_displayed("ab ab")


def test_every_command_accepts_a_subword_tokenizer(
    cli, tokenizer_path, write_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_file("raw.txt", "\n".join(TRAINING_LINES))
    write_file(
        "pieces.txt",
        "\n".join(" ".join(encode_with_library(tokenizer_path, line)) for line in TRAINING_LINES),
    )

    def assert_same_output(*arguments):
        actual, expected = (
            cli(*(str(argument).replace("TEXT", text) for argument in arguments), *options)
            for text, options in [("raw.txt", ["--tokenizer", tokenizer_path]), ("pieces.txt", [])]
        )
        output = re.sub(r"(?m)^# tallygram:.*\n", "", actual.stdout)
        assert (actual.status, output) == (0, expected.stdout), arguments
        return output

    write_file("m.arpa", assert_same_output("train", "TEXT", "-o", "-"))
    assert_same_output("count", "TEXT")
    assert_same_output("split", "TEXT", "-o", "part")
    monkeypatch.setattr(
        "tallygram.lm.comparison.trials.time", SimpleNamespace(perf_counter=lambda: 0)
    )
    assert_same_output(
        "compare", "TEXT", "--folds", 2, "--orders", 2, "--methods", "witten-bell", "absolute"
    )
    assert_same_output("perplexity", "m.arpa", "TEXT")
    assert_same_output("filter", "m.arpa", "TEXT", "--contrast", "m.arpa", "-o", "out.jsonl")
    table = assert_same_output("score", "m.arpa", "TEXT", "--words")
    assert cli("convert", "m.arpa", "-o", "m.tgm", "--tokenizer", tokenizer_path).status == 0
    assert cli("score", "m.tgm", "raw.txt", "--words").stdout == table
    commands = ("train raw.txt --format arpa", "convert m.arpa --format arpa")
    for command in (*commands, "count raw.txt", "filter m.arpa raw.txt"):
        outcome = cli(*command.split(), "-o", tokenizer_path, "--tokenizer", tokenizer_path)
        assert "also an input" in outcome.messages[0]


def test_invalid_tokenizer_file_is_rejected(tokenizer_files, write_file, monkeypatch):
    for content, cause in [
        ("", "neither a SentencePiece model nor"),
        ("<unk>\t0\n▁the\t-3.1\n", "neither a SentencePiece model nor"),
        (tokenizer_files["sp.model"][:500], "sentencepiece .* cannot load"),
        (tokenizer_files["tokenizer.json"][:500], "tokenizers .* cannot load"),
        ('{"the": 1}', 'has no "model"'),
    ]:
        with pytest.raises(tg.OptionError, match=f"bad: .*{cause}"):
            tg.train(TRAINING_LINES, tokenizer=write_file("bad", content))
    with pytest.raises(tg.OptionError, match=r"'no.model' is not a tokenizer"):
        tg.train(TRAINING_LINES, tokenizer="no.model")
    monkeypatch.setattr(subwords, "MAX_TOKENIZER_BYTES", 100)
    with pytest.raises(tg.OptionError, match="the limit"):
        tg.train(TRAINING_LINES, tokenizer=write_file("big", tokenizer_files["sp.model"]))


def test_a_panic_in_the_library_is_an_error(tokenizer_path, monkeypatch):
    class Panic(BaseException):
        pass

    def raise_panic(*_):
        raise Panic("no table")

    for backend_class, _ in subwords.BACKENDS.values():
        monkeypatch.setattr(backend_class, "__init__", raise_panic)
    with pytest.raises(tg.OptionError, match=r"cannot load this tokenizer \(no table\)"):
        tg.train(["red fox"], tokenizer=tokenizer_path)


def test_tokenizer_name_in_a_header_is_never_opened_as_a_path(tokenizer_path):
    with pytest.raises(ValueError, match=tokenizer_path.name):
        Tokenizer.from_header({"tokenizer": str(tokenizer_path), "lowercase": False})


def test_only_tokenization_requires_the_optional_dependency(
    cli, tokenizer_path, tmp_path, monkeypatch
):
    tg.train(TRAINING_LINES, tokenizer=tokenizer_path).save(model := tmp_path / "model.tgm")
    package = "sentencepiece" if tokenizer_path.suffix == ".model" else "tokenizers"
    monkeypatch.setitem(sys.modules, package, None)
    assert cli("inspect", model, "--check").status == 0
    status, _, [message] = cli("score", model, "-", stdin=b"the fox")
    assert (status, f'pip install ".[{package}]"' in message) == (1, True)
