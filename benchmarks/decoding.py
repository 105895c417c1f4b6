"""Compare `Decoder` with pyctcdecode and flashlight, and time `predict_token_probs`.

TALLYGRAM_PEER_PYTHON must name a Python with pyctcdecode, flashlight-text and ufal-kenlm.
"""

import argparse
import io
import json
import lzma
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import sentencepiece
from corpora import get_data_directory
from measuring import BenchmarkRow, print_comparison_table, print_markdown_table
from scipy.special import log_softmax

import tallygram as tg

PARTS = ("speech", "noisy", "subwords", "english", "scaling", "tokens")
FRAMES_PER_SECOND = 50
NOISY_UTTERANCE_COUNT = 25  # Per split. pyctcdecode is slow on noisy logits.
PIECE_COUNT = 1024
ROUNDS = 9


class Task(NamedTuple):
    """A model and the utterances to decode with it."""

    name: str
    model: tg.Model
    labels: list[str]  # The first is the blank.
    spellings: dict[str, list[int]]  # Each word's labels, for flashlight's lexicon.
    utterances: list[np.ndarray]
    references: list[str]
    development_set: tuple[list[np.ndarray], list[str]]


def read_speech(split, convert_case=str.upper):
    """Return the logits and the references of `dev` or `test`."""
    directory = get_data_directory() / "speech"
    lines = (directory / f"{split}.ref").read_text("utf-8").splitlines()
    references = dict(line.split(" ", 1) for line in lines)
    with np.load(directory / f"{split}.npz") as logits:
        return list(logits.values()), [convert_case(references[key]) for key in logits]


def read_austen():
    lines = (get_data_directory() / "austen/train.txt").read_text("utf-8").upper().splitlines()
    return list(filter(None, (" ".join(re.findall(r"[A-Z]+(?:'[A-Z]+)?", line)) for line in lines)))


def make_character_task(name, model, convert_case):
    labels = json.loads((get_data_directory() / "speech/labels.json").read_text("utf-8"))
    labels = [convert_case(label) if len(label) == 1 else label for label in labels]
    indices = {label: index for index, label in enumerate(labels)}
    spellings = {
        word: [indices[character] for character in f"{word}|"]
        for word in model.vocabulary[3:]
        if set(word) <= indices.keys() - {"|"}
    }
    test_set, development_set = (read_speech(split, convert_case) for split in ("test", "dev"))
    return Task(name, model, labels, spellings, *test_set, development_set)


def make_noisy_task(model):
    """Return utterances of `speech` with halved logits plus noise, which keep the beam full."""
    task, rng = (
        make_character_task("Noisy characters, 4-gram", model, str.upper),
        np.random.default_rng(0),
    )

    def add_noise(utterances, references):
        noisy_utterances = [
            log_softmax(rng.normal(logits / 2, 1), axis=1).astype(np.float32)
            for logits in utterances[:NOISY_UTTERANCE_COUNT]
        ]
        return noisy_utterances, references[:NOISY_UTTERANCE_COUNT]

    utterances, references = add_noise(task.utterances, task.references)
    return task._replace(
        utterances=utterances,
        references=references,
        development_set=add_noise(*task.development_set),
    )


def make_subword_task(model, sentences):
    """Return synthetic logits over SentencePiece labels, for the sentences of `speech`."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences[:10_000]),
        model_writer=(file := io.BytesIO()),
        vocab_size=PIECE_COUNT,
        model_type="bpe",
        character_coverage=1,
        pad_id=0,
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    rng = np.random.default_rng(0)

    def make_logits(sentence):
        """Follow each piece by two blanks. A random piece competes with a third of the pieces."""
        frames = np.array(
            [label for piece in processor.encode(sentence) for label in (piece, 0, 0)]
        )
        logits = rng.normal(0, 1.5, (len(frames), PIECE_COUNT))
        logits[np.arange(len(frames)), frames] += 13
        rows = np.flatnonzero((frames > 0) & (rng.random(len(frames)) < 1 / 3))
        logits[rows, rng.integers(2, PIECE_COUNT, len(rows))] += 11
        return log_softmax(logits, axis=1).astype(np.float32)

    test_set, development_set = (
        (list(map(make_logits, references)), references)
        for _, references in map(read_speech, ("test", "dev"))
    )
    labels = processor.id_to_piece(list(range(PIECE_COUNT)))
    spellings = {word: processor.encode(word) for word in model.vocabulary[3:]}
    return Task("1,024 subwords, 4-gram", model, labels, spellings, *test_set, development_set)


def run_peers(task):
    """Return each peer's CPU seconds and transcripts."""
    with tempfile.TemporaryDirectory() as directory:
        model_path, logits_path, task_path = (
            os.path.join(directory, name) for name in ("model.bin", "logits.npz", "task.json")
        )
        task.model.save(model_path)
        np.savez(logits_path, *task.utterances)
        content = {"labels": task.labels, "spellings": task.spellings}
        Path(task_path).write_text(
            json.dumps(content | {"model": model_path, "logits": logits_path})
        )
        script = Path(__file__).with_name("decoding_peers.py")
        command = [os.environ["TALLYGRAM_PEER_PYTHON"], "-I", script, task_path]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure_medians(functions, clock):
    """Return the median duration of each function, which run in turns after one warm-up."""

    def measure_duration(function):
        start = clock()
        function()
        return clock() - start

    rounds = [list(map(measure_duration, functions)) for _ in range(ROUNDS + 1)]
    return list(map(median, zip(*rounds[1:], strict=True)))


def compare_with_peers(task):
    """Return a row for each peer, and the error rates of tallygram and the peers."""
    decoder = tg.Decoder(task.model, task.labels).tune(*task.development_set)
    peer_results = run_peers(task)
    [seconds] = measure_medians(
        [lambda: decoder.decode_batch(task.utterances, 1)], time.process_time
    )
    scale = 1e6 / sum(map(len, task.utterances))
    rows = [
        BenchmarkRow(task.name, peer, seconds * scale, result["seconds"] * scale, "µs/frame", 10)
        for peer, result in peer_results.items()
    ]
    systems = {
        "no model": tg.Decoder(None, task.labels).decode_batch(task.utterances),
        "tallygram": decoder.decode_batch(task.utterances),
    } | {peer: result["texts"] for peer, result in peer_results.items()}
    scores = tg.evaluate("wer", task.references, systems).systems
    return rows, [task.name, *(f"{system.score:.2%}" for system in scores)]


def measure_scaling(task):
    """Return rows for two threads against one, and for an hour against ten-second utterances."""
    decoder, utterances = tg.Decoder(task.model, task.labels), task.utterances
    thread_rows = []
    # Starting a thread takes a noticeable fraction of the time of one copy.
    for batch, min_ratio in ((utterances, 0), ([*utterances] * 10, 1.8)):
        calls = [partial(decoder.decode_batch, batch, thread_count) for thread_count in (1, 2)]
        one_thread, two_threads = measure_medians(calls, time.perf_counter)
        job = f"Two threads, {len(batch):,} utterances"
        thread_rows.append(
            BenchmarkRow(job, "one thread", two_threads * 1e3, one_thread * 1e3, "ms", min_ratio)
        )
    frames = np.resize(np.concatenate(utterances), (3600 * FRAMES_PER_SECOND, len(task.labels)))
    hour, parts = measure_medians(
        [lambda: decoder.decode(frames), lambda: decoder.decode_batch(np.split(frames, 360), 1)],
        time.process_time,
    )
    return [
        *thread_rows,
        BenchmarkRow("An hour at once", "360 utterances", hour * 1e3, parts * 1e3, "ms", 1 / 1.3),
    ]


def measure_token_probs(tokenizer_path):
    """Return a row for 64 prefixes, with a 4-gram of 400,000 lines of `english`."""
    from tokenizers import Tokenizer

    with lzma.open(get_data_directory() / "english/train.txt.xz", "rt", encoding="utf-8") as file:
        lines = [line.strip() for line in islice(file, 400_064)]
    model = tg.train(lines[64:], 4, tokenizer=tokenizer_path)
    tokenizer = Tokenizer.from_file(tokenizer_path).compile()
    sequences = [tokenizer.encode(line).ids for line in lines[:64]]
    prefixes = [ids[: len(ids) // 2] for ids in sequences]
    shape = model.predict_token_probs(prefixes).shape
    seconds, fill_seconds = measure_medians(
        [
            lambda: model.predict_token_probs(prefixes, shape[1] - 1),
            lambda: np.full(shape, 0.5, np.float32),
        ],
        time.process_time,
    )
    job = f"`predict_token_probs`, {shape[0]} × {shape[1]:,}"
    return BenchmarkRow(job, "`numpy.full`", seconds * 1e3, fill_seconds * 1e3, "ms", 1 / 3)


def iterate_tasks(parts, model, sentences):
    if "speech" in parts:
        yield make_character_task("Characters, 4-gram", model, str.upper)
    if "noisy" in parts:
        yield make_noisy_task(model)
    if "subwords" in parts:
        yield make_subword_task(model, sentences)
    if "english" in parts:
        english_model = tg.train(get_data_directory() / "english/train.txt.xz", 5)
        yield make_character_task("Characters, `english` 5-gram", english_model, str.lower)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tokenizer", help="GPT-2's tokenizer.json, which `tokens` needs")
    options = parser.parse_args()
    model = tg.train(sentences := read_austen(), 4)
    rows, error_rates = [], []
    for task in iterate_tasks(options.only, model, sentences):
        task_rows, task_error_rates = compare_with_peers(task)
        rows += task_rows
        error_rates.append(task_error_rates)
    if "scaling" in options.only:
        rows += measure_scaling(make_character_task("", model, str.upper))
    if "tokens" in options.only and options.tokenizer:
        rows.append(measure_token_probs(options.tokenizer))
    if error_rates:
        headings = ["Task", "No model", "tallygram", "pyctcdecode", "flashlight"]
        print_markdown_table("Word error rates", headings, error_rates)
    sys.exit(not print_comparison_table("Decoding at a beam of 100", rows))


if __name__ == "__main__":
    main()
