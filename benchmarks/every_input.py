"""Training with each input format and option, and on edge-case corpora."""

import json
import re
import sys
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from corpora import EDGE_CASES, make_corpus, write_extended_novels
from measuring import (
    LMPLZ_MEMORY_LIMITS,
    TALLYGRAM,
    BenchmarkRow,
    format_value,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    print_markdown_table,
    require_programs,
    time_call,
)
from xopen import xopen

import tallygram as tg

WORD_COUNT, ORDER = 3_000_000, 5
MAX_RECORD_SLOWDOWN = 1.5


def benchmark_options(directory, rounds, name_pattern):
    """Time each input format and option against default training on the same words."""
    text, output = (
        write_extended_novels(directory / "text.txt", WORD_COUNT),
        directory / "model.tgm",
    )
    for suffix in ("gz", "bz2", "xz", "zst"):
        with xopen(f"{text}.{suffix}", "wb", threads=0) as file:
            file.write(text.read_bytes())
    (raw_text := directory / "raw.txt").write_bytes(EDGE_CASES["The raw novels"].make_text() * 4)
    lines = text.read_text("utf-8").splitlines()
    tokens = [line.split() for line in lines]
    (vocabulary_path := directory / "words.txt").write_text(
        "\n".join(tg.train(text, 1).vocabulary[::2])
    )
    tg.count(text, ORDER).save(counts := directory / "text.counts")

    def make_train_job(source, *flags, **run_options):
        command = [*TALLYGRAM, "train", source, "--order", ORDER, "-o", output, *flags]
        return partial(measure_command, command, output=output, **run_options)

    def make_call_job(source):
        return partial(time_call, partial(tg.train, source, ORDER))

    prose_flags = ["--tokenizer", "words", "--lowercase"]
    sentence_flags = [*prose_flags, "--split-sentences"]
    baselines = {
        "defaults": make_train_job(text),
        "defaults, on the raw novels": make_train_job(raw_text),
        "`tg.train(path)`": make_call_job(text),
    }
    # Values: the job, the name of its baseline, and its maximum slowdown (0 for no limit).
    jobs = {
        **{
            f"`.{suffix}` input": (make_train_job(f"{text}.{suffix}"), "defaults", 2)
            for suffix in ("gz", "bz2", "xz", "zst")
        },
        "A pipe": (make_train_job("-", pipe_input=text), "defaults", 2),
        "`--tokenizer words --lowercase`": (
            make_train_job(raw_text, *prose_flags),
            "defaults, on the raw novels",
            2,
        ),
        "And `--split-sentences`": (
            make_train_job(raw_text, *sentence_flags),
            "defaults, on the raw novels",
            0,
        ),
        "`--vocab`": (make_train_job(text, "--vocab", vocabulary_path), "defaults", 2),
        "`--vocab-size 10000`": (make_train_job(text, "--vocab-size", 10_000), "defaults", 2),
        "`--min-count 2`": (make_train_job(text, "--min-count", 2), "defaults", 2),
        "`--prune 0 1 1`": (make_train_job(text, "--prune", 0, 1, 1), "defaults", 2),
        "`--compact`": (make_train_job(text, "--compact"), "defaults", 0),
        "A count file": (make_train_job(counts), "defaults", 0),
        "A list of strings": (make_call_job(lines), "`tg.train(path)`", 3),
        "Lists of tokens": (make_call_job(tokens), "`tg.train(path)`", 3),
    }
    rows = []
    for name, (job, baseline, max_slowdown) in jobs.items():
        if re.search(name_pattern, name):
            job()  # Compiles its kernels.
            costs = measure_interleaved(
                {"tallygram": job, "baseline": baselines[baseline]}, rounds
            ).values()
            rows.append(
                BenchmarkRow(
                    name,
                    baseline,
                    *(cost.seconds for cost in costs),
                    "s",
                    1 / max_slowdown if max_slowdown else 0,
                )
            )
    return print_comparison_table("Inputs and options", sorted(rows, key=lambda row: row.ratio))


def benchmark_record_formats(directory, rounds, name_pattern):
    """Time training on JSON Lines and on Parquet, against the same corpus as plain text."""
    text_path, output = make_corpus("english", directory).train, directory / "model.tgm"
    lines = text_path.read_text("utf-8").split("\n")[:-1]

    def train_model(source):
        return measure_command(
            [*TALLYGRAM, "train", source, "--order", ORDER, "-o", output], output=output
        )

    train_model(text_path)
    expected_counts, rows = tg.load(output).ngram_counts, []
    for sentence_count in (1, 40):
        records = [
            {"id": index, "text": "\n".join(lines[index : index + sentence_count])}
            for index in range(0, len(lines), sentence_count)
        ]
        paths = {"JSON Lines": directory / "train.jsonl", "Parquet": directory / "train.parquet"}
        with paths["JSON Lines"].open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
        pq.write_table(pa.Table.from_pylist(records), paths["Parquet"])
        for format_name, path in paths.items():
            name = f"{format_name}, in records of {sentence_count}"
            if not re.search(name_pattern, name):
                continue
            train_model(path)
            if (counts := tg.load(output).ngram_counts) != expected_counts:
                sys.exit(f"{name}: n-gram counts are {counts}, expected {expected_counts}.")
            jobs = {source: partial(train_model, source) for source in (path, text_path)}
            seconds = (cost.seconds for cost in measure_interleaved(jobs, rounds).values())
            rows.append(BenchmarkRow(name, "plain text", *seconds, "s", 1 / MAX_RECORD_SLOWDOWN))
    return print_comparison_table("Records, of 1 or 40 sentences each", rows)


def benchmark_edge_cases(directory, rounds, name_pattern):
    """Time text to ARPA against `lmplz`, and the perplexity of the same text against `query`."""
    require_programs("lmplz", "build_binary", "query")
    text, rows = directory / "text.txt", []
    arpa_path, peer_arpa_path = directory / "tallygram.arpa", directory / "peer.arpa"
    for name, (make_text, order) in EDGE_CASES.items():
        if not re.search(name_pattern, name):
            continue
        text.write_bytes(make_text())
        train = [*TALLYGRAM, "train", text, "--order", order, "-o"]
        measure_command([*train, directory / "tallygram.tgm"], output=directory / "tallygram.tgm")
        lmplz = [
            "lmplz",
            "-o",
            order,
            "-T",
            directory,
            "--discount_fallback",
            "--arpa",
            peer_arpa_path,
        ]
        jobs = {"tallygram": partial(measure_command, [*train, arpa_path], output=arpa_path)}
        for memory in LMPLZ_MEMORY_LIMITS:
            jobs[memory] = partial(
                measure_command, [*lmplz, "-S", memory, "--text", text], output=peer_arpa_path
            )
        seconds, *peer_seconds = (
            cost.seconds for cost in measure_interleaved(jobs, rounds).values()
        )
        row = [name, format_value(seconds, "s"), _format_ratio(min(peer_seconds) / seconds)]
        if order > 6:  # KenLM's default build supports orders up to 6.
            rows.append((min(peer_seconds) / seconds, [*row, "", ""]))
            continue
        measure_command(["build_binary", peer_arpa_path, directory / "peer.bin"])
        jobs = {
            "tallygram": partial(
                measure_command, [*TALLYGRAM, "perplexity", directory / "tallygram.tgm", text]
            ),
            "query": partial(
                measure_command, ["query", "-v", "summary", directory / "peer.bin"], text
            ),
        }
        jobs["tallygram"]()
        scoring_seconds, query_seconds = (
            cost.seconds for cost in measure_interleaved(jobs, rounds).values()
        )
        rows.append(
            (
                min(peer_seconds) / seconds,
                [
                    *row,
                    format_value(scoring_seconds, "s"),
                    _format_ratio(query_seconds / scoring_seconds),
                ],
            )
        )
    headings = ["Text", "To ARPA", "Speed-up over `lmplz`", "`perplexity`", "Speed-up over `query`"]
    print_markdown_table("Edge cases", headings, [row for _, row in sorted(rows)])
    return True


def _format_ratio(ratio):
    """Format a speed ratio, in bold if it is below 2."""
    return f"{ratio:.2g}x" if ratio >= 2 else f"**{ratio:.2g}x**"
