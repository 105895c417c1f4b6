import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference_index

import tallygram as tg


def make_documents(rng, words, document_count):
    """Return random documents, some empty and some made of parts of earlier ones."""
    documents = [list(words)[:60]]
    for _ in range(document_count):
        copied_tokens = rng.choice(documents)[rng.randrange(5) : rng.randrange(70)]
        documents.append(rng.choices(words, k=rng.choice([0, 0, 1, 3, 20])) + copied_tokens)
    return documents


@pytest.mark.parametrize("max_shard_tokens", [100, 400, 1 << 31])
@pytest.mark.parametrize("word_count", [1, 2, 5, 600])
def test_queries_equal_brute_force(word_count, max_shard_tokens, build_sharded_index, tmp_path):
    rng, words = random.Random(word_count), ["<unk>", *map(str, range(1, word_count))]
    documents = make_documents(rng, words, 60)
    built_index = build_sharded_index(map(" ".join, documents), max_shard_tokens)
    built_index.save(tmp_path / "corpus.tgi")
    index = rng.choice([built_index, tg.load_index(tmp_path / "corpus.tgi")])
    assert (index.shards > 1) == (index.tokens + index.documents > max_shard_tokens)
    assert (index.tokens, index.documents) == (sum(map(len, documents)), len(documents))

    tokens = [token for document in documents for token in document]
    phrases = [tokens[rng.randrange(len(tokens)) :][: rng.randint(1, 12)] for _ in range(70)]
    phrases += [rng.choices([*words, "unseen"], k=rng.randint(1, 4)) for _ in range(30)]
    occurrences = [reference_index.find_occurrences(documents, phrase) for phrase in phrases]
    assert index.count_batch(phrases).tolist() == list(map(len, occurrences))
    for phrase, expected in zip(phrases, occurrences, strict=True):
        assert index.count(" ".join(phrase)) == index.count(phrase) == len(expected)
        assert [(match.line, match.position, match.text) for match in index.find(phrase, 7)] == [
            (line, position, " ".join(documents[line - 1])) for line, position in expected[:7]
        ]
    for context in [[], *phrases[::5]]:
        counts = index.count_next_tokens(context, min_count := rng.choice([1, 2, 9]))
        expected = reference_index.count_next_tokens(documents, context, min_count)
        assert (counts, counts.context_length) == expected

    texts = [[], *phrases, tokens[50:250], [*tokens, "unseen"] * (5000 // len(tokens) + 1)]
    expected = [reference_index.find_longest_matches(documents, text) for text in texts]
    assert [index.find_longest_matches(" ".join(text)) for text in texts] == expected
    assert [lengths.tolist() for lengths in index.find_longest_matches_batch(texts)] == expected


@pytest.mark.parametrize("max_shard_tokens", [200_000, 1 << 31])
def test_queries_on_the_novels_equal_brute_force(
    max_shard_tokens, build_sharded_index, data_directory
):
    train, test = (
        [
            line.split()
            for line in (data_directory / "austen" / name).read_text("utf-8").splitlines()
        ]
        for name in ("train.txt", "test.txt")
    )
    index = build_sharded_index(data_directory / "austen/train.txt", max_shard_tokens)
    counts = Counter(ngram for line in train for ngram in reference_index.list_ngrams(line, 6))
    ngrams = [ngram for line in test for ngram in reference_index.list_ngrams(line, 6)]
    assert index.count_batch(ngrams).tolist() == [counts[ngram] for ngram in ngrams]
    assert index.overlap(test, 6).overlapping == sum(
        any(map(counts.get, reference_index.list_ngrams(line, 6))) for line in test
    )
    text = test[0] + train[9000] + test[1]
    assert index.find_longest_matches(text) == reference_index.find_longest_matches(train, text)
    phrase = ["a", "great", "deal"]
    matches = [(match.line, match.position) for match in index.find(phrase, 1000)]
    assert matches == reference_index.find_occurrences(train, phrase)


@pytest.mark.parametrize("id_stride", [1, 20_000])
def test_frequent_phrases_equal_brute_force(id_stride):
    """Their ranges span many sample keys. With large ids, a key holds only a part of a phrase."""
    rng = np.random.default_rng(0)
    documents = (rng.choice(3, (1500, 30), p=[0.8, 0.15, 0.05]) * id_stride).tolist()
    index = tg.build_index(documents)
    for length in (2, 4, 5, 9, 24):
        counts = Counter(
            ngram for ids in documents for ngram in reference_index.list_ngrams(ids, length)
        )
        assert index.count_batch(counts.keys()).tolist() == list(counts.values())


def test_a_long_copied_document_matches_at_every_position():
    tokens = np.random.default_rng(0).integers(0, 50, 300_000)
    lengths = tg.build_index([tokens]).find_longest_matches(tokens)
    assert lengths == list(range(1, len(tokens) + 1))


@pytest.mark.parametrize(
    ("documents", "options"),
    [
        ([[], [5, 7, 5, 7], [7, 5]], {}),
        ([np.array([], int), np.array([5, 7, 5, 7]), np.array([7, 5, 9])], {"end_id": 9}),
        (np.array([0, 5, 7, 5, 7, 0, 7, 5], np.uint16), {"end_id": 0}),
        (["", "5 7 5 7", "7 5"], {}),
    ],
)
def test_ids_are_equivalent_to_their_decimal_strings(documents, options):
    index = tg.build_index(documents, **options)
    assert (index.tokens, index.documents) == (6, 3)
    assert index.count([5, 7]) == index.count(np.array([5, 7])) == index.count("5 7") == 2
    assert index.count([7, 7]) == index.count([5, 99]) == 0
    assert index.count_batch(np.array([[7, 5], [7, 7], [99, 5]])).tolist() == [2, 0, 0]
    assert index.count_batch([[7], [5, 7, 5]]).tolist() == [3, 1]
    assert index.find_longest_matches([7, 5, 7, 7]) == [1, 2, 3, 1]
    assert [match.line for match in index.find([7, 5])] == [2, 3]


def test_a_subword_index_accepts_text_and_ids(tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    lines = ["the red fox ran", "the red hen sat", "a fox and a hen"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=tmp_path / "sp", vocab_size=19, minloglevel=2
    )
    encode = sentencepiece.SentencePieceProcessor(str(tmp_path / "sp.model")).encode
    for corpus in (lines, encode(lines)):
        tg.build_index(corpus, tokenizer=tmp_path / "sp.model").save(tmp_path / "corpus.tgi")
        index = tg.load_index(tmp_path / "corpus.tgi")
        assert index.count("the red") == index.count(encode("the red")) == 2
        assert [match.text for match in index.find("hen")] == lines[1:]
        with pytest.raises(tg.TextError, match="integers from 0 to 18, got 19"):
            index.count([5, 19])


@pytest.mark.parametrize("tokenizer", ["whitespace", "words", "chars"])
def test_a_match_crosses_the_lines_of_a_record_but_not_records(tokenizer):
    records = [{"text": "The red\r\n\n fox"}, {"text": None}, {"text": "ran away"}]
    index = tg.build_index(records, tokenizer=tokenizer, lowercase=True)
    assert (index.lines, index.documents) == (5, 3)
    assert index.count("RED fox") == index.count("red\nfox") == 1
    assert index.count("fox ran") == index.count("redfox") == 0
    assert [(match.line, match.text) for match in index.find("away")] == [(3, "ran away")]


def test_sentence_markers_are_dropped_from_documents():
    index = tg.build_index(["<s> red fox </s>"])
    assert index.find_longest_matches("<s> red fox</s>") == [1, 2]


def test_context_limits_the_text_of_a_match():
    assert tg.build_index(["a b c d e f"]).find("c d", context=1)[0].text == "b c d e"


@pytest.mark.parametrize(
    ("run_query", "message"),
    [
        (lambda index: index.count(" "), "phrase has no tokens"),
        (lambda index: index.count([]), "phrase has no tokens"),
        (lambda index: index.count("<s> a"), "phrase contains <s> or </s>"),
        (lambda index: index.count(3), "neither a string nor a list"),
        (lambda index: index.count("a\ud800"), "lone surrogate"),
        (lambda index: index.count([1, -100]), "integers from 0 to .* got -100"),
        (lambda index: index.count([1, 2.5]), "integer token ids"),
        (lambda index: index.count_batch("a b"), "phrases must be a list"),
        (lambda index: index.count_batch(["a", ""]), "One of the phrases has no tokens"),
        (lambda index: index.count_batch([[1], "a"]), "Pass only ids"),
        (lambda index: index.count_next_tokens("a", 0), "min_count must be"),
        (lambda index: index.find("a", -1), "limit must be"),
        (lambda _: tg.build_index(["", " "]), "there are no words"),
        (lambda _: tg.build_index([]), "there are no words"),
        (lambda _: tg.build_index([1, 2]), "needs end_id"),
        (lambda _: tg.build_index(["a"], end_id=1), "requires text to be integer"),
    ],
)
def test_invalid_arguments_are_rejected(run_query, message):
    with pytest.raises(tg.TallygramError, match=message):
        run_query(tg.build_index(["a b"]))


def test_threads_have_separate_buffers():
    index, lengths = tg.build_index(["a " * 50]), range(1, 50)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(index.find_longest_matches, ["a " * length for length in lengths]))
    assert results == [list(range(1, length + 1)) for length in lengths]


def test_next_token_counts_survive_pickling():
    counts = pickle.loads(pickle.dumps(tg.build_index(["a b"]).count_next_tokens("a")))
    assert (counts, counts.context_length) == ({"b": 1}, 1)
