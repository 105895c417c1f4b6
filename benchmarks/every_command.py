"""Each command on a typical input and on one ten times larger, to measure how its costs grow."""

import gzip
import json
import lzma
import re
import shlex
from functools import partial

import numpy as np
import result_files
import speech
from corpora import get_data_directory, write_extended_novels, write_repeated_items
from measuring import (
    TALLYGRAM,
    format_missed_marker,
    format_value,
    measure_command,
    measure_interleaved,
    print_markdown_table,
)

import tallygram as tg

WORD_COUNT, ITEM_COUNT, SENTENCE_COUNT = 1_000_000, 100_000, 10_000
UTTERANCE_COUNT = 50
MAX_GROWTH = 13  # The factor by which time or memory may grow with ten times the input.
MAX_STREAMING_GROWTH = 1.15  # The same for the memory of a command that streams its input.

# Relative times are multiples of the time of each table's first command. A leading `~` marks a
# command that streams its input. ITEMS and SENTENCES are replaced by the scaled counts.
TABLES = {
    "Making models": [
        "train text.txt --order 5 -o out.tgm",
        "train text.txt --order 5 -o out.arpa",
        "train text.txt --order 5 -o out.bin",
        "train text.txt --order 5 -o out.arpa.gz",
        "lmplz -o 5 --discount_fallback --text text.txt --arpa out.arpa",
        "build_binary model.arpa out.bin",
        "build_binary trie model.arpa out.trie",
        "build_binary -a 255 -q 8 trie model.arpa out.trie",
        "kenlm-filter single model:model.arpa out.arpa < test.txt",
        "ngram-count -text text.txt -order 5 -kndiscount -interpolate -lm out.arpa",
        "ngram -order 5 -lm model.arpa -mix-lm base.tgm -prune 1e-8 -write-lm out.arpa",
        "change-lm-vocab -order 5 -vocab wordlist -subset -lm model.arpa -write-lm out.arpa",
        "count text.txt --order 5 -o out.counts",
        "count text.txt --order 5 --summary",
        "split text.txt -o out",
        "compare text.txt --test test.txt",
        "convert model.arpa -o out.tgm",
        "convert model.tgm --compact -o out.tgm",
        "convert model.tgm --vocab test.txt --vocab-column all --order 4 -o out.tgm",
        "convert model.tgm --closed-vocabulary -o out.arpa",
        "inspect model.tgm --check",
        "mix model.tgm base.tgm -o out.tgm",
        "mix model.tgm base.tgm --dev test.txt -o out.tgm",
        "prune model.tgm -o out.tgm",
        "prune model.tgm --target-size 5M -o out.trie",
    ],
    "Using models": [
        "~perplexity base.tgm text.txt",
        "~score base.tgm text.txt",
        "~score base.tgm text.txt --words",
        "~score base.tgm text.txt --displayed",
        "~query base.tgm < text.txt",
        "ngram -order 5 -unk -lm base.tgm -ppl text.txt",
        "ngram -order 5 -unk -lm base.tgm -ppl text.txt -debug 2",
        "compute-best-mix kn3.ppl2 speeches3.ppl2",
        "~filter base.tgm text.jsonl --max 100 -o out.jsonl",
        "~filter base.tgm text.txt --max 100 -o out.txt",
        "~filter none text.jsonl --min-words 5 --max-repetition 0.5 -o out.jsonl",
        "~filter none text.jsonl --exclude-overlap text.tgi -o out.jsonl",
        "filter base.tgm text.jsonl --summary",
        "filter base.tgm text.jsonl --quantiles 0 0.5 -o out.jsonl",
        "~generate base.tgm --count SENTENCES",
        "~generate base.tgm --count SENTENCES --top-p 0.9",
        "predict model.tgm 'it is'",
        "decode base.tgm logits.npz --labels labels.json",
        "rescore base.tgm nbest.tsv --alpha 0.5",
        "inspect model.tgm",
        "demo",
        "completion bash",
    ],
    "Indexing": [
        "index text.txt -o out.tgi",
        "index text.jsonl -o out.tgi",
        "find text.tgi 'of the'",
        "overlap text.tgi test.txt",
        "overlap text.tgi text.jsonl -o out.tsv",
    ],
    "Statistics": [
        "evaluate accuracy labels.tsv",
        "evaluate f1 labels.tsv",
        "evaluate f1 labels.tsv --interval bootstrap",
        "evaluate matthews labels.tsv",
        "evaluate pearson numbers.txt numbers.txt",
        "evaluate rougeL ref.txt sys1.txt sys2.txt",
        "evaluate tagging tags.conll",
        "evaluate spans tags.conll",
        "evaluate brackets gold.mrg parsed.mrg",
        "evaluate wer ref.txt sys1.txt sys2.txt",
        "evaluate wer ref.txt sys1.txt sys2.txt --split-hyphens --confusions 20 --items items.tsv",
        "evaluate cer ref.txt sys1.txt sys2.txt",
        "evaluate bleu ref.txt sys1.txt sys2.txt",
        "evaluate chrf ref.txt sys1.txt sys2.txt",
        "evaluate mean numbers.txt",
        "evaluate mean logs --value acc",
        "evaluate pass-at-k logs --value acc",
        "evaluate las gold.conllu parsed.conllu",
        "evaluate ndcg qrels.txt run.txt --k 10",
        "evaluate mean judge.csv --human-scores human.csv",
        "evaluate perplexity sys1.loglik sys2.loglik --log-base e",
        "table wer.json wer.json --heading one --heading two",
        "agreement labels.tsv --column 1 --column 2",
        "rank votes.csv",
        "estimate --sample numbers.txt",
        "estimate 22 ITEMS",
        "test 22 ITEMS --against 48 ITEMS",
        "power --size ITEMS --rate 0.9",
        "binomial ITEMS 0.1 --at-most 9900",
        "coverage ITEMS 0.1",
    ],
}


def benchmark_commands(directory, rounds, name_pattern):
    small_directory, large_directory = (
        make_inputs(directory / str(scale), scale) for scale in (1, 10)
    )
    passed = True
    for title, lines in TABLES.items():
        rows = []
        for line in filter(lambda line: line == lines[0] or re.search(name_pattern, line), lines):
            job = partial(_run_command, line, small_directory, 1)
            round_count = rounds if job().seconds < 1 else 1  # The first run compiles its kernels.
            small_cost, large_cost = measure_interleaved(
                {1: job, 10: partial(_run_command, line, large_directory, 10)}, round_count
            ).values()
            limits = (MAX_GROWTH, MAX_STREAMING_GROWTH if line[0] == "~" else MAX_GROWTH)
            growth = [b / a for a, b in zip(small_cost, large_cost, strict=True)]
            missed = [
                factor > max_factor for factor, max_factor in zip(growth, limits, strict=True)
            ]
            passed &= not any(missed)
            relative_cost = large_cost.seconds / (rows[0][1] if rows else large_cost.seconds)
            cells = [
                f"`{line.lstrip('~')}`",
                *(format_value(cost.seconds, "s") for cost in (small_cost, large_cost)),
            ]
            cells += [format_value(large_cost.megabytes, "MB")]
            cells += [
                f"{factor:.1f}x{format_missed_marker(is_missed)}"
                for factor, is_missed in zip(growth, missed, strict=True)
            ]
            rows.append(([*cells, f"{relative_cost:.1f}"], large_cost.seconds))
        headings = [
            "Command",
            "1x input",
            "10x input",
            "Memory at 10x",
            "Time growth",
            "Memory growth",
            "Relative time",
        ]
        rows[1:] = sorted(rows[1:], key=lambda row: -row[1])
        print_markdown_table(title, headings, [cells for cells, _ in rows])
    return passed


def make_inputs(directory, scale):
    """Write the commands' input files. `base.tgm` and `test.txt` do not depend on `scale`."""
    directory.mkdir()
    data = get_data_directory()
    tg.train(write_extended_novels(directory / "base.txt", WORD_COUNT), 5).save(
        directory / "base.tgm"
    )
    model = tg.train(text := write_extended_novels(directory / "text.txt", scale * WORD_COUNT), 5)
    model.save(directory / "model.tgm")
    model.save(directory / "model.arpa")
    tg.build_index(text).save(directory / "text.tgi")
    (directory / "test.txt").write_bytes((data / "austen/test.txt").read_bytes())
    lines = text.read_text("utf-8").splitlines()
    with open(directory / "text.jsonl", "w", encoding="utf-8") as file:
        for start in range(0, len(lines), 20):
            print(
                json.dumps({"id": start, "text": "\n".join(lines[start : start + 20])}), file=file
            )

    sentences = speech.select_sentences(lines, scale * UTTERANCE_COUNT)
    np.savez(directory / "logits.npz", *speech.make_noisy_logits(sentences))
    (directory / "labels.json").write_text(json.dumps(speech.LABELS))
    (directory / "transcripts.txt").write_text("".join(f"{text}\n" for text in sentences))
    (directory / "nbest.tsv").write_text(  # Ten hypotheses per utterance.
        "".join(f"u{i // 10}\t{-(i % 10)}\t{line}\n" for i, line in enumerate(lines)), "utf-8"
    )

    for name, repeat_count in [
        ("wordlist", 1),
        ("kn3.ppl2", 40 * scale),
        ("speeches3.ppl2", 40 * scale),
    ]:
        content = gzip.decompress((data / f"srilm/{name}.gz").read_bytes())
        (directory / name).write_bytes(content * repeat_count)

    header, *labels = (data / "eval/classify/cifar10.tsv").read_text("utf-8").splitlines(True)
    (directory / "labels.tsv").write_text(
        header + "".join(labels) * (scale * ITEM_COUNT // len(labels))
    )
    with lzma.open(data / "results/votes/llmfao.csv.xz", "rt", encoding="utf-8") as file:
        header, *votes = file
    (directory / "votes.csv").write_text(
        header + "".join(votes) * (scale * ITEM_COUNT // len(votes)), "utf-8"
    )
    result_files.write_lm_eval_log(directory / "logs", scale * SENTENCE_COUNT * 1000)
    result_files.write_parses(directory, scale * ITEM_COUNT)
    result_files.write_trec_files(directory, scale * ITEM_COUNT // result_files.RANKING_LENGTH)
    # Multiplying by a prime modulo 101 gives reproducible, unsorted values from 0 to 100.
    (directory / "numbers.txt").write_text(
        "".join(f"{i * 7919 % 101}\n" for i in range(scale * ITEM_COUNT))
    )
    for name, step in [("judge.csv", 1), ("human.csv", 100)]:
        rows = (f"q{i},{i % 7}\n" for i in range(0, scale * ITEM_COUNT, step))
        (directory / name).write_text("id,score\n" + "".join(rows))
    for name, source in {
        "tags.conll": "ner/uh_ritual.conll",
        "gold.mrg": "parse/sample.gld",
        "parsed.mrg": "parse/sample.gld",
        **{f"{name}.txt": f"mt/{name}.txt" for name in ("ref", "sys1", "sys2")},
        **{f"{name}.loglik": f"loglik/{name}.loglik.txt" for name in ("sys1", "sys2")},
    }.items():
        separator = "\n\n" if name.endswith("conll") else "\n"
        write_repeated_items(
            data / "eval" / source, scale * SENTENCE_COUNT, directory, separator
        ).rename(directory / name)
    result = tg.evaluate("wer", *(directory / name for name in ("ref.txt", "sys1.txt")))
    (directory / "wer.json").write_text(json.dumps(result.to_dict()))
    return directory


def _run_command(line, directory, scale):
    line = line.replace("ITEMS", str(scale * ITEM_COUNT)).replace(
        "SENTENCES", str(scale * SENTENCE_COUNT)
    )
    line, _, source = line.lstrip("~").partition(" < ")
    for old_output in directory.glob("out*"):
        old_output.unlink()
    return measure_command(
        [*TALLYGRAM, *shlex.split(line)], directory / source if source else None, cwd=directory
    )
