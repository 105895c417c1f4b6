"""Mutated text, word lists, documents and option values are read, or rejected with a message."""

import io
import json
import math
import os

import pytest
from fuzzing import fuzz_parser, mutate_text

import tallygram as tg
from tallygram.cli.parser import build_parser
from tallygram.execution.memory import parse_size
from tallygram.lm.training.corpus_reader import CorpusReader, VocabularyOptions
from tallygram.text.blocks import TextOptions
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import BOS

pytestmark = pytest.mark.fuzz

PROSE = [
    "The red fox ran.\r\n\r\n<s> Mr. Hen didn’t, at $3.50! </s>\n",
    '\ufeff"Who?" said (the) <unk> o\u00adwl. No.\nİt\'s e\u0301ΑΣ 猫です。犬\u200d 👍🏽\n',
]
RECORDS = [
    '{"text": "x y", "id": 1}\n{"id": [2.5e3, null], "text": "y\\n\\u017e \\"x\\""}\r\n',
    '\ufeff{"text": null, "a": {"b": NaN}}\n\n {"text": "x \\ud83d\\ude00"} ',
]


@pytest.fixture
def write_input(tmp_path):
    """A function that writes the start of some bytes to a temporary file, and returns its path."""

    def write_file(data, name="input"):
        (tmp_path / name).write_bytes(data[:1500])  # Mutations can expand an input to megabytes.
        return tmp_path / name

    return write_file


@pytest.mark.parametrize(
    ("tokenizer", "split_sentences"),
    [("whitespace", False), ("words", False), ("chars", False), ("words", True)],
)
def test_mutated_text_has_the_same_tokens_in_training_and_scoring(
    write_input, tokenizer, split_sentences
):
    model = tg.train(["red fox"], 2, tokenizer=tokenizer, lowercase=tokenizer != "whitespace")
    reader = CorpusReader(
        TextOptions(split_sentences=split_sentences), tokenizer=model._loaded.stored.tokenizer
    )

    def train_and_score(data):
        corpus, output = reader.read_corpus(path := write_input(data)), io.BytesIO()
        model.write_scores(path, output, words=True, json=True, split_sentences=split_sentences)
        scored_words = [row["word"] for row in json.loads(output.getvalue())]
        words = corpus.vocabulary.decode_words()
        assert scored_words == [
            words[token] for token in corpus.tokens[1:].tolist() if token != BOS
        ]

    fuzz_parser(train_and_score, PROSE)


@pytest.mark.parametrize("tokenizer", ["words", "chars"])
def test_mutated_text_has_finite_displayed_word_scores(tokenizer):
    model = tg.train(PROSE[1:], 3, tokenizer=tokenizer, lowercase=True)

    def score(data):
        text = data[:400].decode(errors="surrogateescape")
        word_scores = model.score_displayed(text, split_sentences=tokenizer == "words")
        assert [word.position for word in word_scores] == list(range(1, len(word_scores) + 1))
        assert all(-1e-6 <= word.surprisal_bits < math.inf for word in word_scores)

    fuzz_parser(score, PROSE)


def test_mutated_vocabulary_lists_have_distinct_words(write_input):
    def train(data):
        reader = CorpusReader(
            TextOptions(),
            tokenizer=Tokenizer("words", True),
            vocabulary_options=VocabularyOptions(vocab=write_input(data)),
        )
        words = reader.start_vocabulary()[0].build_vocabulary().decode_words()
        assert len(set(words) - {""}) == len(words)

    tables = ['word,count\r\nred,12\r\n"a""b",3\r\n', "12 red\n1 ž\n", "red\t2\nfox\t1\n"]
    fuzz_parser(
        train, ["red\nfox hen\n", "red R EH1 D\nred(2) R IY D\n", '{"word": "a"}\n', *tables]
    )


@pytest.mark.parametrize("counts", [None, True])
def test_mutated_count_files_give_normalized_models(write_input, counts):
    def train(data):
        assert tg.train(write_input(data), 2, counts=counts, threads=1).check().normalized

    entries = "<s>\t2\n<s> red\t2\nred\t24000000000\nred fox\t1\nfox </s>\t1\n</s>\t2\n"
    samples = [
        entries,
        "Title\nngram,count,rank\n" + entries.replace("\n", ",1\n").replace("\t", ","),
        entries.replace("\t", ";"),
        '"red"\t3\n"a""b"\t2\n"red a""b"\t1\n',
        "      3 red\n      2 fox\n      1 red fox\n",
    ]
    fuzz_parser(train, samples)


@pytest.mark.parametrize(("name", "samples"), [("in.jsonl", RECORDS), ("in.txt", PROSE)])
def test_mutated_documents_each_get_a_score(write_input, sample_arpa_path, tmp_path, name, samples):
    model, output = tg.load(sample_arpa_path), tmp_path / "out.jsonl"

    def filter_documents(data):
        output.unlink(missing_ok=True)
        result = tg.filter(model, write_input(data, name), output, unk_types=1, threads=1)
        lines = output.read_bytes().split(b"\n")[:-1]
        assert len(lines) == result.documents
        assert all("perplexity" in json.loads(line, parse_int=float) for line in lines)

    fuzz_parser(filter_documents, samples)


def test_mutated_memory_sizes_are_positive_or_rejected():
    def parse(data):
        assert parse_size(data.decode(errors="surrogateescape")) > 0

    fuzz_parser(parse, ["500M", "1.5 GiB", "50%", "1000000"])


@pytest.mark.parametrize("option", [{"memory": "1" * 400}, {"encoding": "\udc9c"}])
def test_extreme_option_values_are_rejected(sample_text_path, option):
    with pytest.raises(tg.OptionError, match=next(iter(option))):
        tg.train(sample_text_path, **option)


def test_mutated_option_values_are_accepted_or_rejected(
    sample_arpa_path, write_input, tmp_path, monkeypatch
):
    """Each command's option values are mutated, parsed, and passed to the library."""
    monkeypatch.chdir(tmp_path)
    model, parser, text = (
        tg.load(sample_arpa_path),
        build_parser(),
        write_input(b"x y\ny\nx\ny x x\n", "in.txt"),
    )
    values_by_template = {
        "filter m d -o o --min {} --max {} --unk-types {} --prefix {}": "1.5 20 3 a_",
        "filter m d -o o --quantiles {} {} --encoding {}": "0.1 0.75 latin-1",
        "generate m --temperature {} --top-p {} --top-k {} --seed {}": "0.8 0.9 3 7",
        "generate m --temperature {} --top-p {} --prompt {}": "1.5 0.5 x",
        "predict m {} --top {} --prefix {}": "x 3 y",
        "split t --shares {} {} {} --block {} --seed {}": "2 1 1 1 7",
        "perplexity m t --confidence {} --split-sentences --language {}": "0.95 pt-BR",
    }
    calls_by_command = {
        "filter": lambda keywords: tg.filter(
            model, text, os.devnull, output_format="jsonl", threads=1, **keywords
        ),
        "generate": lambda keywords: model.generate(max_words=3, **keywords),
        "predict": lambda keywords: model.predict(**keywords),
        "split": lambda keywords: tg.split(text, threads=1, **keywords),
        "perplexity": lambda keywords: model.perplexity(text, threads=1, **keywords),
    }

    def mutate_option_value(sample, rng):
        template, values = sample.decode(), values_by_template[sample.decode()].encode().split()
        index = rng.randrange(len(values))
        values[index] = mutate_text(values[index], rng).replace(b"\0", b"")
        mutated_values = map(os.fsdecode, values)
        return json.dumps(
            [next(mutated_values) if word == "{}" else word for word in template.split()]
        ).encode()

    def run_command(data):
        command, *words = json.loads(data)
        options = vars(parser.parse_args([command, *words]))
        names = [word[2:].replace("-", "_") for word in words if word.startswith("--")]
        calls_by_command[command](
            {name: options[name] for name in [*names, "context"] if name in options}
        )

    fuzz_parser(
        run_command, list(values_by_template), mutate_option_value, (tg.TallygramError, SystemExit)
    )
