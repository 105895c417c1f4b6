"""Option groups that several commands share. An option that is omitted parses as None."""

from argparse import ArgumentParser, BooleanOptionalAction, _ActionsContainer

type OptionGroup = _ActionsContainer  # A parser, or one of its argument groups.

# Help text for the default of --tokenizer in commands that load a model.
MODEL_TOKENIZER_HELP = "the one recorded in the model, else whitespace"


def add_flag(group: OptionGroup, name: str, help: str) -> None:
    """Add an option without a value, which is True if present and otherwise None."""
    group.add_argument(name, action="store_const", const=True, help=help)


def add_json_option(group: OptionGroup) -> None:
    add_flag(group, "--json", "print JSON")


def add_threads_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=int, metavar="N", help="number of threads (default: all cores)"
    )


def add_seed_option(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, metavar="N", help="random seed (default: 0)")


def add_unused_options(parser: ArgumentParser) -> None:
    """Add --seed and --threads to a command that is deterministic and single-threaded."""
    for flag in ("--seed", "--threads"):
        parser.add_argument(flag, type=int, metavar="N", help="accepted, and has no effect")


def add_confidence_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--confidence", type=float, metavar="C", help="confidence level (default: 0.95)"
    )


def add_report_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--report", metavar="FILE.html", help="also write an HTML report with figures"
    )


def add_order_option(group: OptionGroup) -> None:
    group.add_argument(
        "--order", type=int, metavar="N", help="maximum n-gram length, 1 to 32 (default: 3)"
    )


def add_resource_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "resources", "Text that does not fit in memory is processed on disk."
    )
    _add_memory_options(group, default_limit="80%% of available memory")
    add_scheduler_option(group)


def add_model_memory_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "resources", "Under --memory, a model's arrays are kept in temporary files."
    )
    _add_memory_options(group, default_limit="none")


def _add_memory_options(group: OptionGroup, default_limit: str) -> None:
    group.add_argument(
        "--memory",
        metavar="SIZE",
        help=f"memory limit per process, such as 500M or 2G (default: {default_limit})",
    )
    group.add_argument("--temp-dir", metavar="DIRECTORY", help="directory for temporary files")


def add_scheduler_option(group: OptionGroup) -> None:
    group.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="run on the workers of this Dask scheduler; `local` starts workers on this machine",
    )


def add_text_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "text",
        nargs="+",
        metavar="TEXT",
        help="plain text with one sentence per line, JSON Lines, CSV, TSV, Parquet, or "
        "directories of those; optionally compressed; - is stdin",
    )


def add_corpus_options(parser: ArgumentParser) -> None:
    """Add the options for reading training text: its vocabulary, records and tokenization."""
    parser.add_argument(
        "--counts",
        action=BooleanOptionalAction,
        help="whether the files contain counts, not text (default: detected from the content)",
    )
    add = parser.add_argument_group(
        "vocabulary", "Words outside the vocabulary become <unk>."
    ).add_argument
    add(
        "--vocab",
        metavar="FILE",
        help="use the words in this file, including those that are not in the text",
    )
    add("--vocab-column", metavar="N|NAME|all", help="column of --vocab that contains the words")
    add("--vocab-size", type=int, metavar="K", help="keep the K most frequent words")
    add("--min-count", type=int, metavar="N", help="keep the words that occur at least N times")
    add_record_options(parser)
    add_text_options(parser, "whitespace")


def add_record_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("records").add_argument
    add("--field", metavar="NAME", help="record field that contains the text (default: text)")
    add(
        "--input-format",
        metavar="NAME",
        help="text, csv, jsonl or parquet (default: detected from each file's suffix or content)",
    )


def add_text_options(parser: ArgumentParser, tokenizer_default_help: str) -> None:
    group = parser.add_argument_group("text")
    add_tokenizer_options(group, tokenizer_default_help)
    add_sentence_options(group)
    add_flag(group, "--keep-blank-lines", "count blank lines as sentences, as KenLM does")


def add_sentence_options(group: OptionGroup) -> None:
    """Add the options that determine how a file is decoded and divided into sentences."""
    add_flag(group, "--split-sentences", "join each paragraph's lines and split it into sentences")
    group.add_argument(
        "--language", metavar="CODE", help="language for --split-sentences (default: en)"
    )
    group.add_argument("--encoding", metavar="NAME", help="text encoding (default: utf-8)")


def add_tokenizer_options(group: OptionGroup, tokenizer_default_help: str) -> None:
    group.add_argument(
        "--tokenizer",
        metavar="NAME|FILE",
        help="whitespace, words, chars, or the path of a SentencePiece model or a tokenizer.json "
        f"(default: {tokenizer_default_help})",
    )
    group.add_argument("--lowercase", action=BooleanOptionalAction, help="convert to lower case")


def add_index_argument(parser: ArgumentParser) -> None:
    parser.add_argument("index", metavar="INDEX", help="a file from the index command (.tgi)")


def add_model_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a native (.tgm), ARPA or KenLM file, optionally compressed"
    )
    add_model_loading_options(parser)


def add_model_loading_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model-encoding", metavar="NAME", help="encoding of an ARPA file (default: utf-8)"
    )
    add_flag(
        parser,
        "--clamp-positive",
        "replace an ARPA file's positive log probabilities by 0, instead of rejecting the file",
    )


def add_model_output_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="MODEL",
        help="ARPA if it ends in .arpa or .lm, or is - for stdout; KenLM probing for .bin, "
        ".binary or .klm; KenLM trie for .trie; native for .tgm or no suffix. Append a suffix such "
        "as .gz to compress",
    )
    parser.add_argument(
        "--format",
        choices=("arpa", "native", "kenlm", "kenlm-trie"),
        help="output format (default: inferred from the output's suffix)",
    )
    add_flag(
        parser,
        "--compact",
        "bit-pack a native file, or compress a KenLM trie's pointers: lossless, smaller, and "
        "slower to score",
    )
    parser.add_argument(
        "--quantize",
        type=int,
        metavar="BITS",
        help="round the probabilities and back-off weights of a native file (which is then "
        "compact) or a KenLM trie to BITS bits; 8 is typical",
    )
    parser.add_argument(
        "--unk-word", metavar="SPELLING", help="spelling of the unknown word (default: <unk>)"
    )
    add_flag(parser, "--closed-vocabulary", "remove the unknown word, and renormalize")


def add_scoring_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of a command that applies a model to a text."""
    add_threads_option(parser)
    add_model_argument(parser)
    add_text_argument(parser)
    add_json_option(parser)
    add_record_options(parser)
    add_text_options(parser, MODEL_TOKENIZER_HELP)


def add_result_options(parser: ArgumentParser) -> None:
    """Add the output formats of a statistical result, which `print_result` reads."""
    add_report_option(parser)
    group = parser.add_mutually_exclusive_group()
    add_json_option(group)
    add_flag(group, "--markdown", "print Markdown")
    add_flag(group, "--latex", "print LaTeX")


def add_row_options(group: OptionGroup) -> None:
    """Add the options for reading and selecting the rows of evaluation files."""
    add = group.add_argument
    add(
        "--id",
        action="append",
        metavar="COLUMN",
        help="pair rows by this column; rows with equal ids are one unit. Repeat for a compound id",
    )
    add_flag(group, "--no-id", "pair rows by position, as independent items")
    add(
        "--format",
        metavar="NAME",
        help="input format: lines, ids, trn, table, jsonl, parquet, conll or conllu",
    )
    add_table_options(group)


def add_table_options(group: OptionGroup) -> None:
    """Add the options for decoding a table and filtering its rows."""
    add = group.add_argument
    add(
        "--where",
        action="append",
        metavar="COLUMN=VALUE",
        help="keep the rows with this value, or exclude them with COLUMN!=VALUE; may be repeated",
    )
    add("--header", action=BooleanOptionalAction, help="whether a table has a header row")
    add("--encoding", metavar="NAME", help="file encoding (default: utf-8)")
