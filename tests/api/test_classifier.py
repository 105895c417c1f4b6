"""`Classifier`: its probabilities, its shared vocabulary and scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from samples import make_zipf_lines

import tallygram as tg

TEXTS = [*make_zipf_lines(3000, 60, exponent=2)[:90], *make_zipf_lines(1000, 200, 1, 1.1)[:30]]
LABELS = ["steep"] * 90 + ["flat"] * 30


def read_lines(path):
    return [line for line in path.read_text("utf-8").splitlines() if line.strip()]


@pytest.mark.parametrize("tokenizer", ["whitespace", "chars"])
def test_probabilities_follow_bayes_rule_over_the_known_words(tokenizer):
    classifier = tg.Classifier(order=2, tokenizer=tokenizer, min_count=2).fit(TEXTS, LABELS)
    lines = ["w1 w7 unseen", "w30 w2"]
    likelihoods = [
        np.prod([10**s.log10_prob for line in lines for s in model.score_words(line) if not s.oov])
        for model in classifier.models_
    ]
    expected = np.multiply(likelihoods, [0.25, 0.75])
    assert classifier.classes_.tolist() == ["flat", "steep"]
    assert classifier.predict_proba(["\n".join(lines), ""]) == pytest.approx(
        np.array([expected / expected.sum(), [0.25, 0.75]])
    )
    assert len({frozenset(model.vocabulary) for model in classifier.models_}) == 1


def test_smallest_class_does_not_attract_rare_words(data_directory):
    names = ("emma", "persuasion", "prideprejudice")
    novels = [read_lines(data_directory / f"austen/novels/{name}.txt") for name in names]
    training = [novels[0][:8000], novels[1][:800], novels[2][:8000]]
    classifier = tg.Classifier(order=2, tokenizer="words", lowercase=True, min_count=2)
    classifier.fit(sum(training, []), np.repeat(names, list(map(len, training))))  # noqa: RUF017
    for name, lines in zip(names[::2], novels[::2], strict=True):
        passages = ["\n".join(lines[start : start + 5]) for start in range(8000, 9000, 5)]
        assert classifier.score(passages, [name] * 200) > 0.85


def test_characters_identify_the_language(data_directory):
    lines_by_language = {
        language: read_lines(data_directory / f"multilingual/{language}.raw.txt")
        for language in ("ar", "de", "hi", "zh")
    }
    lines_by_language["en"] = read_lines(data_directory / "austen/dev.txt")[:1000]
    texts = [line for lines in lines_by_language.values() for line in lines]
    labels = [language for language, lines in lines_by_language.items() for _ in lines]
    classifier = tg.Classifier(order=4, tokenizer="chars").fit(texts[::2], labels[::2])
    assert classifier.score(texts[1::2], labels[1::2]) >= 0.99


def test_scikit_learn_validates_and_tunes_it():
    model_selection = pytest.importorskip("sklearn.model_selection")
    classifier = tg.Classifier(order=2, min_count=2)
    for scoring in (None, "roc_auc"):
        scores = model_selection.cross_val_score(
            classifier, TEXTS, LABELS, cv=3, scoring=scoring, error_score="raise"
        )
        assert scores.min() > 0.75  # The majority class's fraction.
    grid = {"order": [1, 2], "method": ["witten-bell"]}
    search = model_selection.GridSearchCV(classifier, grid, cv=2, error_score="raise")
    assert search.fit(TEXTS, LABELS).best_estimator_.models_[0].settings["method"] == "witten-bell"


def test_token_lists_and_pandas_columns_give_the_same_probabilities():
    pandas = pytest.importorskip("pandas")
    texts, labels = [*TEXTS, ""], [*LABELS, "flat"]
    expected = tg.Classifier(order=2).fit(texts, labels).predict_proba(texts)
    frame = pandas.DataFrame({"text": [*TEXTS, None], "label": labels}, index=range(121, 0, -1))
    token_lists = [text.split() for text in texts]
    for documents in (token_lists, frame, frame["text"], np.array(texts)[:, None]):
        classifier = tg.Classifier(order=2).fit(documents, frame[["label"]])
        assert classifier.predict_proba(documents) == pytest.approx(expected)


def test_arguments_are_attributes():
    classifier = tg.Classifier(order=2, lowercase=True)
    classifier.order = 1
    assert classifier.lowercase
    assert classifier.fit(TEXTS, LABELS).models_[0].order == 1


def test_classes_share_a_warning_and_may_be_outside_the_vocabulary():
    with pytest.warns(tg.TallygramWarning) as warnings:
        tg.Classifier(order=1, vocab_size=1).fit(["a a a", "A A", "b"], ["x", "y", "z"])
    [message] = [str(warning.message) for warning in warnings]
    assert message.endswith("This concerns class 'x' and 2 more.")


def test_pickling_keeps_the_probabilities():
    classifier = tg.Classifier(order=2).fit(TEXTS, np.arange(120) >= 90)
    restored = pickle.loads(pickle.dumps(classifier))
    assert (restored.predict_proba(TEXTS) == classifier.predict_proba(TEXTS)).all()
    assert restored.predict(TEXTS).dtype == bool


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: tg.Classifier(ordr=2), "no parameter 'ordr'"),
        (lambda: tg.Classifier().predict(["a"]), "not fitted"),
        (lambda: tg.Classifier().fit(["a", "b"], ["x"]), "one label for each of the 2"),
        (lambda: tg.Classifier().fit(["a", "b"], ["x", "x"]), "at least 2 classes"),
        (lambda: tg.Classifier().fit(["a", "b"], ["x", None]), "index 1"),
        (lambda: tg.Classifier().fit(["a", "b"], [1, float("nan")]), "index 1"),
        (lambda: tg.Classifier().fit(["a", ""], [0, 1]), "Class 1"),
        (lambda: tg.Classifier().fit(["a", "b"], [0, 1]).predict("a"), "one string"),
        (lambda: tg.Classifier().fit(["a", 5], [0, 1]), r"texts\[1\] is 5"),
        (lambda: tg.Classifier().fit(["a", "b"], [0, 1]).score(["a"], ["0"]), "same type"),
        (lambda: tg.Classifier(method="mle").fit(["a", "b"], [0, 1]).predict(["a b"]), "zero"),
    ],
)
def test_invalid_use_is_rejected(call, expected_message):
    with pytest.raises(tg.TallygramError, match=expected_message):
        call()
