"""Model editing: speed, memory limits, KenLM tries, file sizes and mixing by context."""

import argparse
import filecmp
import sys
import tempfile
from bisect import bisect
from functools import partial
from itertools import accumulate
from pathlib import Path

import xxhash
from corpora import get_data_directory, make_corpus
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    format_missed_marker,
    format_value,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    print_markdown_table,
    require_programs,
)

import tallygram as tg

ORDER = 5
WARM_UP_LINE_COUNT = 5000
MIN_TRIE_SPEEDUP = 3
TARGET_BYTES, MAX_SHORTFALL = 2_000_000, 0.02
# The highest ratio of perplexities, by context to linear, for text from both sources or from one.
MAX_TWO_SOURCE_RATIO, MAX_ONE_SOURCE_RATIO = 0.92, 1.005
MIN_RELEASE_SPEEDUP, MAX_LIMITED_SLOWDOWN = 2, 2
# The files are those of `write_models`.
SPEED_COMMANDS = ["prune model.tgm -o out.tgm", "mix half0.tgm half1.tgm -o out.tgm"]
MEMORY_LIMITS = {  # In megabytes.
    **dict.fromkeys(SPEED_COMMANDS, 500),
    "convert model.arpa -o out.tgm": 500,
    "convert model.tgm -o out.arpa": 500,
    "convert model.tgm --compact -o out.tgm": 500,
    "convert model.tgm --quantize 8 -o out.tgm": 500,
    "convert model.tgm -o out.trie": 500,
    "convert model.tgm -o out.bin": 500,
    "inspect model.tgm --check": 500,
    f"train model.txt --order {ORDER} --compact --quantize 8 -o out.tgm": 360,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["speed", "memory", "tries", "size", "mix"]
    parser.add_argument("--part", nargs="+", choices=names, default=names)
    parser.add_argument("--release-python", metavar="PYTHON", help="an interpreter with 0.3.0")
    parser.add_argument("--rounds", type=int, default=1, help="for the parts speed and memory")
    options = parser.parse_args()
    if "speed" in options.part and not options.release_python:
        parser.error("the part speed needs --release-python; set it, or select others with --part")
    parts = {
        "speed": partial(benchmark_speed, options.release_python, options.rounds),
        "memory": partial(benchmark_memory, options.rounds),
        "tries": benchmark_tries,
        "size": benchmark_target_size,
        "mix": benchmark_mixing,
    }
    with tempfile.TemporaryDirectory() as directory:
        results = [parts[name](Path(directory)) for name in options.part]
    sys.exit(not all(results))


def write_models(directory):
    """Write the models of English and of its halves to `large`, and of a sample to `small`."""
    if (directory / "large").exists():
        return
    lines = make_corpus("english", directory).train.read_bytes().splitlines(keepends=True)
    for size, size_lines in [("large", lines), ("small", lines[:WARM_UP_LINE_COUNT])]:
        (directory / size).mkdir()
        middle = len(size_lines) // 2
        parts = {"model": size_lines, "half0": size_lines[:middle], "half1": size_lines[middle:]}
        for name, part in parts.items():
            (text_path := directory / size / f"{name}.txt").write_bytes(b"".join(part))
            model = tg.train(text_path, ORDER)
            for suffix in (".tgm", ".arpa") if name == "model" else (".tgm",):
                model.save(text_path.with_suffix(suffix))


def measure_variants(command, variants, rounds, directory):
    """Return the `Cost` of each (program, extra arguments), and whether their files are equal."""
    digests = set()

    def run_variant(size, program, extra_arguments):
        arguments = command.split()
        output = directory / size / arguments[-1] if "-o" in arguments else None
        argv = [*program, *arguments, *extra_arguments]
        cost = measure_command(argv, output=output, cwd=directory / size)
        if output and size == "large":
            digests.add(xxhash.xxh3_128_digest(output.read_bytes()))
        return cost

    for variant in variants:
        run_variant("small", *variant)  # Compiles the kernels.
    jobs = {
        index: partial(run_variant, "large", *variant) for index, variant in enumerate(variants)
    }
    return *measure_interleaved(jobs, rounds).values(), len(digests) <= 1


def benchmark_speed(release_python, rounds, directory):
    write_models(directory)
    variants, rows = [(TALLYGRAM, []), ([release_python, "-I", "-m", "tallygram"], [])], []
    for command in SPEED_COMMANDS:
        cost, peer_cost, _ = measure_variants(command, variants, rounds, directory)
        job, times = f"`{command.split()[0]}`", (cost.seconds, peer_cost.seconds)
        rows.append(BenchmarkRow(job, "tallygram 0.3.0", *times, "s", MIN_RELEASE_SPEEDUP))
    return print_comparison_table("Editing the English 5-gram", rows)


def benchmark_memory(rounds, directory):
    write_models(directory)
    rows = []
    for command, megabytes in MEMORY_LIMITS.items():
        variants = [(TALLYGRAM, []), (TALLYGRAM, ["--memory", f"{megabytes}M"])]
        cost, limited, is_identical = measure_variants(command, variants, rounds, directory)
        slowdown = limited.seconds / cost.seconds
        rows.append(
            [
                f"`{command}`",
                format_value(cost.megabytes, "MB"),
                f"{megabytes}M",
                format_value(limited.megabytes, "MB")
                + format_missed_marker(limited.megabytes > megabytes),
                format_value(cost.seconds, "s"),
                f"{slowdown:.2f}x{format_missed_marker(slowdown > MAX_LIMITED_SLOWDOWN)}",
                "yes" if is_identical else f"no{format_missed_marker(True)}",
            ]
        )
    headings = ["Command", "Peak", "`--memory`", "Peak under it", "Time", "Slowdown", "Same bytes"]
    print_markdown_table("Editing the English 5-gram under a memory limit", headings, rows)
    return not any(format_missed_marker(True) in cell for row in rows for cell in row)


def benchmark_tries(directory):
    """Time each build once, since KenLM is slow, and check that the files are equal."""
    require_programs("build_binary")
    arpa_path, actual_path, expected_path = (directory / name for name in ("arpa", "a", "b"))
    rows, are_identical = [], True
    all_flags = (["trie"], ["-a", "255", "-q", "8", "trie"])
    # Build a small model first, so that no timing includes compiling the kernels.
    tg.train(["a b c"], ORDER, method="witten-bell").save(arpa_path)
    for flags in all_flags:
        measure_command([*TALLYGRAM, "build_binary", *flags, arpa_path, actual_path])
    corpus = make_corpus("english", directory)
    measure_command([*TALLYGRAM, "train", corpus.train, "--order", ORDER, "-o", arpa_path])
    for flags in all_flags:
        cost, peer_cost = (
            measure_command([*program, "build_binary", *flags, arpa_path, path], output=path)
            for program, path in [(TALLYGRAM, actual_path), ([], expected_path)]
        )
        are_identical &= filecmp.cmp(actual_path, expected_path, shallow=False)
        job = f"`build_binary {' '.join(flags)}`"
        rows += [
            BenchmarkRow(job, "KenLM", cost.seconds, peer_cost.seconds, "s", MIN_TRIE_SPEEDUP),
            BenchmarkRow("Its peak memory", "KenLM", cost.megabytes, peer_cost.megabytes, "MB", 0),
        ]
    has_passed = print_comparison_table("KenLM tries of the English 5-gram", rows)
    print(f"\nThe files are {'identical' if are_identical else '**different**'}.")
    return has_passed and are_identical


def benchmark_target_size(directory):
    data_directory = get_data_directory()
    model = tg.train(data_directory / "austen/train.txt", ORDER)
    rows, has_passed = [], True
    for name, options in [
        ("m.arpa", {}),
        ("m.arpa.gz", {}),
        ("m.bin", {}),
        ("m.tgm", {}),
        ("m.trie", {}),
        ("m.tgm", {"compact": True}),
        ("m.trie", {"compact": True, "quantize": 8}),
        ("m.tgm", {"quantize": 8}),
    ]:
        pruned = tg.prune(model, target_size=TARGET_BYTES, output=directory / name, **options)
        shortfall = 1 - (directory / name).stat().st_size / TARGET_BYTES
        result = tg.load(directory / name).perplexity(data_directory / "austen/test.txt")
        is_missed = not 0 <= shortfall <= MAX_SHORTFALL
        has_passed &= not is_missed
        flags = (
            f" --{key}" if value is True else f" --{key} {value}" for key, value in options.items()
        )
        rows.append(
            [
                f"`{name}{''.join(flags)}`",
                f"{shortfall:.2%}{format_missed_marker(is_missed)}",
                f"{sum(pruned.ngram_counts):,}",
                f"{result.perplexity_without_oov:.1f}",
            ]
        )
    headings = ["Output", "Below the target", "N-grams", "Perplexity"]
    print_markdown_table("The Austen 5-gram with `--target-size 2M`", headings, rows)
    return has_passed


def benchmark_mixing(directory):
    """Fit on development text, and test on other text from the same sources."""
    austen_directory, english = get_data_directory() / "austen", make_corpus("english", directory)
    models = [tg.train(path, ORDER) for path in (english.train, austen_directory / "train.txt")]
    austen_dev, austen_test, english_lines = (
        path.read_text("utf-8").splitlines()
        for path in (austen_directory / "dev.txt", austen_directory / "test.txt", english.test)
    )
    english_dev = select_equal_length(english_lines, austen_dev)
    english_test = select_equal_length(english_lines[len(english_dev) :], austen_test)
    rows, has_passed = [], True
    for name, dev, test, max_ratio in [
        (
            "Half of each",
            english_dev + austen_dev,
            english_test + austen_test,
            MAX_TWO_SOURCE_RATIO,
        ),
        ("English", english_dev, english_test, MAX_ONE_SOURCE_RATIO),
        ("Austen", austen_dev, austen_test, MAX_ONE_SOURCE_RATIO),
    ]:
        linear, by_context = (
            tg.mix(models, dev=dev, by_context=option).perplexity(test).perplexity_without_oov
            for option in (False, True)
        )
        is_missed = by_context > max_ratio * linear
        has_passed &= not is_missed
        change = f"{by_context / linear - 1:+.2%}{format_missed_marker(is_missed)}"
        rows.append([name, f"{linear:.2f}", f"{by_context:.2f}", change])
    headings = ["Development and test text", "Linear", "By context", "Change"]
    print_markdown_table("Perplexity of the mixed English and Austen 5-grams", headings, rows)
    return has_passed


def select_equal_length(lines, reference_lines):
    """Return the first of `lines` that have about as many words as `reference_lines`."""
    word_count = sum(len(line.split()) for line in reference_lines)
    return lines[: bisect(list(accumulate(len(line.split()) for line in lines)), word_count)]


if __name__ == "__main__":
    main()
