"""Slow, simple reference implementations of the kernels, on dictionaries of word tuples."""

import io
import math
from collections import Counter, defaultdict

from tallygram.lm.formats.arpa.writer import write_arpa


def count_ngrams(sentences, order):
    counts = Counter()
    for words in sentences:
        tokens = ("<s>", *words, "</s>")
        for length in range(1, order + 1):
            counts.update(tokens[i : i + length] for i in range(len(tokens) - length + 1))
    return counts


def compute_discounts(adjusted_counts):
    """Return the modified Kneser-Ney discounts for the counts 0, 1, 2 and 3+, or the fallback."""
    counts_of_counts = Counter(adjusted_counts)
    if counts_of_counts[1] and counts_of_counts[2] and counts_of_counts[3]:
        y = counts_of_counts[1] / (counts_of_counts[1] + 2 * counts_of_counts[2])
        values = [
            k - (k + 1) * y * counts_of_counts[k + 1] / counts_of_counts[k] for k in (1, 2, 3)
        ]
        if min(values) > 1e-9:
            return [0, *values]
    return [0, 0.5, 1, 1.5]


def train_kneser_ney(sentences, order, prune=(0,), allowed_words=()):
    """Return {n-gram: (log10 probability, log10 back-off weight)} for modified Kneser-Ney."""
    raw_counts = count_ngrams(sentences, order)
    for word in ("<unk>", *allowed_words):
        raw_counts[(word,)] += 0
    left_extension_counts = Counter(ngram[1:] for ngram in raw_counts)
    adjusted = {
        ngram: raw_counts[ngram]
        if len(ngram) == order or ngram[0] == "<s>"
        else left_extension_counts[ngram]
        for ngram in raw_counts
    }
    adjusted[("<s>",)] = 0

    def is_kept(ngram):
        if len(ngram) == 1 and ngram[0] in ("<unk>", "<s>", "</s>", *allowed_words):
            return True
        return raw_counts[ngram] > prune[min(len(ngram), len(prune)) - 1]

    probs, backoff_weights = (
        {(): 1 / (sum(len(ngram) == 1 and is_kept(ngram) for ngram in raw_counts) - 1)},
        {},
    )
    for length in range(1, order + 1):
        successors = defaultdict(list)
        for ngram in raw_counts:
            if len(ngram) == length:
                successors[ngram[:-1]].append(ngram)
        order_discounts = compute_discounts(
            adjusted_count for ngram, adjusted_count in adjusted.items() if len(ngram) == length
        )
        for history, ngrams in successors.items():
            total = sum(adjusted[ngram] for ngram in ngrams)
            backoff_mass = sum(
                order_discounts[min(adjusted[ngram], 3)] if is_kept(ngram) else adjusted[ngram]
                for ngram in ngrams
            )
            backoff_weights[history] = backoff_mass / total
            for ngram in filter(is_kept, ngrams):
                discounted_mass = (
                    adjusted[ngram] - order_discounts[min(adjusted[ngram], 3)]
                ) / total
                probs[ngram] = discounted_mass + backoff_weights[history] * probs[ngram[1:]]
    probs[("<s>",)] = 1
    return {
        ngram: (math.log10(prob), math.log10(backoff_weights.get(ngram, 1)))
        for ngram, prob in probs.items()
        if ngram
    }


def parse_arpa(text):
    """Return the entries of ARPA `text`: {n-gram: (log10 probability, log10 back-off weight)}."""
    entries, length = {}, 0
    for fields in map(str.split, text.split("\\data\\")[-1].split("\n")):
        if len(fields) == 1 and fields[0].endswith("-grams:"):
            length = int(fields[0][1:-7])
        elif length and len(fields) > length:
            weight = fields[length + 1 :] or [0]
            entries[tuple(fields[1 : length + 1])] = (float(fields[0]), float(weight[0]))
    return entries


def format_arpa(entries, order):
    sections = [
        [ngram for ngram in entries if len(ngram) == length] for length in range(1, order + 1)
    ]
    lines = [
        "\\data\\",
        *(f"ngram {n}={len(section_ngrams)}" for n, section_ngrams in enumerate(sections, 1)),
    ]
    for length, section in enumerate(sections, 1):
        lines += ["", f"\\{length}-grams:"]
        for ngram in section:
            weight = f"\t{entries[ngram][1]}" if length < order else ""
            lines.append(f"{entries[ngram][0]}\t{' '.join(ngram)}{weight}")
    return "\n".join([*lines, "", "\\end\\", ""])


def export_arpa_text(model):
    buffer = io.BytesIO()
    write_arpa(model._loaded.stored.model, buffer, thread_count=1)
    return buffer.getvalue().decode()


def extract_entries(model):
    return parse_arpa(export_arpa_text(model))


def score_ngram(entries, ngram):
    """Return the last word's log10 probability, and the length of the n-gram used."""

    def decode_log10(value):
        return value if value > -99 else -math.inf

    if ngram in entries:
        return decode_log10(entries[ngram][0]), len(ngram)
    log10_prob, length = score_ngram(entries, ngram[1:])
    return decode_log10(entries.get(ngram[:-1], (0, 0))[1]) + log10_prob, length


def score_words(entries, order, words):
    tokens = ("<s>", *(w if (w,) in entries else "<unk>" for w in words), "</s>")
    return [score_ngram(entries, tokens[max(i - order, 0) : i]) for i in range(2, len(tokens) + 1)]


def strip_sentence_markers(line):
    """Return a line's words without sentence markers, and the number of misplaced markers."""
    words = line.split()
    inner = words[words[:1] == ["<s>"] :]
    inner = inner[: len(inner) - (inner[-1:] == ["</s>"])]
    kept = [word for word in inner if word not in ("<s>", "</s>")]
    return kept, len(inner) - len(kept)


def compute_max_difference(actual, expected):
    assert actual.keys() == expected.keys()
    return max(
        abs(a - b) for ngram in actual for a, b in zip(actual[ngram], expected[ngram], strict=True)
    )
