"""`tallygram build_binary`: write a binary with the options of KenLM's `build_binary`."""

import os
from argparse import SUPPRESS, ArgumentParser, Namespace

from tallygram.cli.terminal import print_to_stderr
from tallygram.cli.value_parsers import parse_kenlm_size
from tallygram.errors import OptionError, validate_integer
lazy from tallygram.compat.kenlm.build_binary import build_binary, estimate_sizes
lazy from tallygram.lm.formats.kenlm.layout import MAX_HIGH_BITS, MAX_QUANTIZED_BITS, TriePacking
lazy from tallygram.lm.formats.kenlm.probing_writer import ProbingOptions
lazy from tallygram.lm.formats.kenlm.trie_writer import TrieOptions

_LAYOUT_NAMES = ("probing", "trie")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [probing|trie] MODEL [OUTPUT]"
    parser.set_defaults(failure_line="ERROR")
    add = parser.add_argument
    add("files", nargs="+", metavar="MODEL [OUTPUT]", help="without OUTPUT, sizes are estimated")
    add(
        "-p",
        dest="probing_multiplier",
        type=float,
        default=1.5,
        metavar="M",
        help="hash buckets per n-gram (default: 1.5)",
    )
    add(
        "-u",
        dest="unknown_log10_prob",
        type=float,
        default=-100,
        metavar="LOG10",
        help="log10 probability of <unk> if the model lacks it (default: -100)",
    )
    add(
        "-s",
        dest="allow_missing_markers",
        action="store_true",
        help="allow a model without <s> or </s>",
    )
    add(
        "-i",
        dest="clamp_positive",
        action="store_true",
        help="replace positive log probabilities by 0",
    )
    add("-v", dest="omit_vocabulary", action="store_true", help="omit the vocabulary strings")
    add("-r", dest="rest_cost_files", help=SUPPRESS)

    add = parser.add_argument_group("tries", "Options of the layout `trie`.").add_argument
    add("-q", dest="prob_bits", type=int, metavar="BITS", help="bits per quantized probability")
    add(
        "-b",
        dest="backoff_bits",
        type=int,
        metavar="BITS",
        help="bits per quantized back-off weight (default: as -q)",
    )
    add(
        "-a",
        dest="pointer_bits",
        type=int,
        metavar="BITS",
        help="maximum bits that compression removes from a pointer",
    )

    add = parser.add_argument_group(
        "resources", "Accepted for compatibility, and ignored."
    ).add_argument
    add("-T", "-t", metavar="PATH")
    add("-S", type=parse_kenlm_size, metavar="SIZE")
    add("-m", type=int, metavar="MEGABYTES")
    add("-w", choices=("mmap", "after"))


def run_command(options: Namespace) -> None:
    layout_name, paths = "probing", options.files
    if len(paths) == 3 or (paths[0] in _LAYOUT_NAMES and not os.path.exists(paths[0])):
        layout_name, *paths = paths
    if layout_name not in _LAYOUT_NAMES or not 1 <= len(paths) <= 2:
        raise OptionError(
            f"Expected MODEL [OUTPUT], after an optional `probing` or `trie`, got {options.files}."
        )
    if options.rest_cost_files is not None:
        raise OptionError("-r is not supported: rest costs cannot be built. Omit the option.")
    if len(paths) == 1:
        print_to_stderr(*_format_size_estimates(paths[0], options))
        return
    model_path, output_path = paths
    build_binary(
        model_path,
        output_path,
        _make_layout_options(layout_name, options),
        unknown_log10_prob=options.unknown_log10_prob,
        allows_absent_markers=options.allow_missing_markers,
        allows_positive=options.clamp_positive,
    )
    print_to_stderr("SUCCESS")


def _make_layout_options(layout_name: str, options: Namespace) -> ProbingOptions | TrieOptions:
    multiplier, has_strings = options.probing_multiplier, not options.omit_vocabulary
    if options.backoff_bits is not None and options.prob_bits is None:
        raise OptionError(
            "-b requires -q: probabilities and back-off weights are quantized together."
        )
    if layout_name == "probing":  # As in KenLM, -a is ignored.
        if options.prob_bits is not None:
            raise OptionError("-q applies only to a trie. Add `trie` before the model, or omit -q.")
        return ProbingOptions(multiplier, has_strings)
    packing = _parse_packing(options, default_prob_bits=None, default_pointer_bits=None)
    if packing.backoff_bits == 1:
        raise OptionError(
            "-b, which defaults to -q, must be at least 2, got 1: two codes are reserved for zero."
        )
    return TrieOptions(packing, has_strings, multiplier)


def _parse_packing(
    options: Namespace, default_prob_bits: int | None, default_pointer_bits: int | None
) -> TriePacking:
    def resolve_bits(flag: str, value: int | None, default: int | None) -> int | None:
        if value is None:
            return default
        bounds = (0, MAX_HIGH_BITS) if flag == "-a" else (1, MAX_QUANTIZED_BITS)
        return validate_integer(flag, value, *bounds)

    prob_bits = resolve_bits("-q", options.prob_bits, default_prob_bits)
    return TriePacking(
        prob_bits,
        resolve_bits("-b", options.backoff_bits, prob_bits),
        resolve_bits("-a", options.pointer_bits, default_pointer_bits),
    )


def _format_size_estimates(model_path: str, options: Namespace) -> list[str]:
    """Return the table of the file size of each layout, in KenLM's format."""
    packing = _parse_packing(options, default_prob_bits=8, default_pointer_bits=22)
    prob_bits, backoff_bits, pointer_bits = packing
    multiplier = options.probing_multiplier
    sizes = estimate_sizes(model_path, multiplier, packing)
    # The largest unit in which the smallest size is at least 10.
    unit_index = sum(min(sizes) >= 10 * 1024**exponent for exponent in (1, 2, 3))
    unit_name, unit_bytes = ("B", "kB", "MB", "GB")[unit_index], 1024**unit_index
    width = max(len(str(max(sizes) // unit_bytes)), 2)
    quantization = f"-q {prob_bits} -b {backoff_bits}"
    layouts = [
        ("probing", f"assuming -p {multiplier:g}"),
        ("probing", f"assuming -r models -p {multiplier:g}"),
        ("trie", "without quantization"),
        ("trie", f"assuming {quantization} quantization "),
        ("trie", f"assuming -a {pointer_bits} array pointer compression"),
        (
            "trie",
            f"assuming -a {pointer_bits} {quantization} array pointer compression and quantization",
        ),
    ]
    return [
        "Memory estimate for binary LM:",
        f"type    {unit_name:>{width}}",
        *(
            f"{layout_name:8}{size // unit_bytes:{width}} {note}"
            for size, (layout_name, note) in zip(sizes, layouts, strict=True)
        ),
    ]
