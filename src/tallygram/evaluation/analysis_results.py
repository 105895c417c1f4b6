"""The parts of an `Evaluation` that error analysis adds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Confusion:
    """One kind of error in `SystemScore.confusions`, and its frequency.

    Attributes:
        reference: The gold class, word or character. None for an insertion.
        output: The system's class, word or character. None for a deletion.
        count: The number of times that the error occurs.

    Examples:
        >>> from tallygram import evaluate
        >>> evaluate("wer", ["a b", "a c"], ["b", "c"], confusions=5).systems[0].confusions
        (Confusion(reference='a', output=None, count=2),)
    """

    reference: str | None
    output: str | None
    count: int


@dataclass(frozen=True)
class ConfusionMatrix:
    """The number of times that a system gives each class for each gold class.

    Attributes:
        labels: The classes, sorted. A final None stands for no class, as for a missed span.
        counts: `counts[i][j]` counts the gold class `labels[i]` with the output `labels[j]`.

    Examples:
        >>> from tallygram import evaluate
        >>> (system,) = evaluate("tagging", [list("abb")], [list("aab")], confusions=5).systems
        >>> system.confusion_matrix
        ConfusionMatrix(labels=('a', 'b'), counts=((1, 0), (1, 1)))
    """

    labels: tuple[str | None, ...]
    counts: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class ItemDifference:
    """One of the items on which two systems differ most, in `Evaluation.differing_items`.

    Attributes:
        id: The item's id, or else its line number.
        a: The name of the best system other than the baseline.
        b: The name of the baseline, or else of the second-best system.
        score_a: The score of `a` on this item alone; None if that is undefined.
        score_b: The same for `b`.
        reference: The first 400 characters of the gold item; None without a gold standard.
        output_a: The same of the output of `a`. For WER and CER, it is the alignment.
        output_b: The same for `b`.

    Examples:
        >>> from tallygram import evaluate
        >>> systems = {"old": ["a", "b x"], "new": ["a", "b c"]}
        >>> (item,) = evaluate("wer", ["a", "b c"], systems, error_analysis=True).differing_items
        >>> item.id, item.output_a, item.output_b
        ('2', 'b c', 'b [c→x]')
    """

    id: str
    a: str
    b: str
    score_a: float | None
    score_b: float | None
    reference: str | None
    output_a: str | None
    output_b: str | None
