"""`tallygram demo`: train and score on the manual that is installed with Python."""

from argparse import ArgumentParser, Namespace
lazy from pydoc_data.topics import topics

from tallygram.cli.options import add_threads_option
lazy from tallygram.api.training import train
lazy from tallygram.cli.output import format_float, format_table, print_lines
lazy from tallygram.text.blocks import TextOptions
lazy from tallygram.text.sources import Source

_EXAMPLE_SENTENCE = "The function returns a purple object."
_EXAMPLE_CONTEXT = "The return value of"


def add_arguments(parser: ArgumentParser) -> None:
    add_threads_option(parser)


def run_command(options: Namespace) -> None:
    sentences = _read_manual_sentences()
    test_sentences = sentences[::10]
    training_sentences = [sentence for index, sentence in enumerate(sentences) if index % 10]
    print_lines(
        f"Training on {len(training_sentences):,} sentences of Python's manual, "
        f"and testing on {len(test_sentences):,} others.",
        "",
    )
    rows = [("order", "n-grams", "perplexity", "95% interval")]
    for order in (2, 3, 4):
        model = train(
            training_sentences, order, tokenizer="words", lowercase=True, threads=options.threads
        )
        result = model.perplexity(test_sentences, threads=options.threads)
        perplexity = format_float(result.perplexity, 1)
        interval = " to ".join(format_float(bound, 1) for bound in result.interval or ())
        rows.append((str(order), f"{sum(model.ngram_counts):,}", perplexity, interval))
    print_lines(*format_table(rows, ">>>>"), "", "How surprising is each word, in bits?", "")

    surprisal_rows = [
        (score.word, f"{score.surprisal_bits:.1f}", "#" * round(score.surprisal_bits))
        for score in model.score_words(_EXAMPLE_SENTENCE)
    ]
    print_lines(*format_table(surprisal_rows, "><<"), "")

    probabilities = model.distribution(_EXAMPLE_CONTEXT)
    top_words = [
        f"{model.vocabulary[word_id]} ({probabilities[word_id]:.0%})"
        for word_id in probabilities.argsort()[::-1][:3]
    ]
    print_lines(
        f'After "{_EXAMPLE_CONTEXT}" the model expects: {", ".join(top_words)}.',
        "",
        "Now with your own text:",
        "  tallygram train corpus.txt --order 5 -o corpus.tgm",
        "  tallygram perplexity corpus.tgm test.txt",
    )


def _read_manual_sentences() -> list[str]:
    """Return the manual's prose sentences, deduplicated so that none is in both data sets."""
    source = Source(text + "\n\n" for text in topics.values())
    blocks = source.iterate_blocks(TextOptions(split_sentences=True))
    lines = [line for block in blocks for line in block.lines.data.decode().split("\n")]
    return list(dict.fromkeys(line for line in lines if line[:1].isupper() and line.endswith(".")))
