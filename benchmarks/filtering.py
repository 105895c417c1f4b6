"""`filter` compared with a Python loop over the kenlm module. See docs/filtering.md."""

import argparse
import compileall
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from corpora import make_corpus
from kenlm_process import get_peer_python
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    require_programs,
)
from xopen import xopen

import tallygram as tg

ORDER = 5
COPY_COUNT = 10  # The large input is the test text this many times.
JOBS = {  # Values: the file suffix, and the number of sentences per document.
    "JSON Lines, 40 sentences per document": ("jsonl", 40),
    "JSON Lines, 1 sentence per document": ("jsonl", 1),
    "JSON Lines with gzip, 40 sentences": ("jsonl.gz", 40),
    "Parquet, 40 sentences per document": ("parquet", 40),
    "Parquet, 1 sentence per document": ("parquet", 1),
    "Plain text to JSON Lines": ("txt", 1),
}

# A typical kenlm filter script, with CCNet's perplexity formula. It does not count unknown words.
PEER_PROGRAM = """
import gzip, json, sys
import kenlm
model, source, target = kenlm.Model(sys.argv[1]), *sys.argv[2:]

def perplexity(text):
    score = length = 0
    for line in text.split("\\n"):
        score += model.score(line)
        length += len(line.split()) + 1
    return 10 ** (-score / length)

if source.endswith(".parquet"):
    import pyarrow as pa, pyarrow.parquet as pq
    file = pq.ParquetFile(source)
    schema = file.schema_arrow.append(pa.field("perplexity", pa.float64()))
    with pq.ParquetWriter(target, schema) as output:
        for batch in file.iter_batches(4096):
            scores = pa.array(map(perplexity, batch["text"].to_pylist()), pa.float64())
            output.write_batch(batch.append_column("perplexity", scores))
else:
    opener, level = (gzip.open, {"compresslevel": 1}) if source.endswith(".gz") else (open, {})
    with opener(source, "rt") as lines, opener(target, "wt", **level) as output:
        for line in lines:
            record = {"text": line[:-1]} if source.endswith(".txt") else json.loads(line)
            record["perplexity"] = perplexity(record["text"])
            output.write(json.dumps(record) + "\\n")
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, nargs="+", default=range(len(JOBS)), metavar="N")
    parser.add_argument(
        "--cache-directory", type=Path, help="store the models and inputs here for reuse"
    )
    options = parser.parse_args()
    require_programs("lmplz", "build_binary")
    get_peer_python()
    compileall.compile_dir(Path(tg.__file__).parent, quiet=1)  # Byte-compile, as installation does.
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.cache_directory or Path(temporary_directory)
        if not (directory / "lmplz.tgm").exists():
            make_models(directory)
        speed_rows, memory_rows = [], []
        for job in [list(JOBS)[index] for index in options.jobs]:
            rows = benchmark_job(job, directory, options.rounds)
            speed_rows, memory_rows = speed_rows + rows[:-1], memory_rows + rows[-1:]
        passed = print_comparison_table("Filtering", speed_rows) & print_comparison_table(
            "Peak memory", memory_rows
        )
    sys.exit(not passed)


def make_models(directory):
    arpa, train = directory / "lmplz.arpa", make_corpus("english", directory).train
    measure_command(
        ["lmplz", "-o", ORDER, "-S", "2G", "-T", directory, "--text", train, "--arpa", arpa]
    )
    measure_command(["build_binary", arpa, directory / "lmplz.bin"])
    measure_command([*TALLYGRAM, "convert", arpa, "-o", directory / "lmplz.tgm"])


def benchmark_job(job, directory, rounds):
    small, large = (write_documents(directory, *JOBS[job], copies) for copies in (1, COPY_COUNT))
    suffix = JOBS[job][0].replace("txt", "jsonl")
    output_path, peer_output_path = directory / f"tallygram.{suffix}", directory / f"peer.{suffix}"

    def run_filter(model, source):
        return measure_command(
            [*TALLYGRAM, "filter", directory / model, source, "-o", output_path], output=output_path
        )

    def run_peer_loop(source):
        return measure_command(
            [
                get_peer_python(),
                "-I",
                "-c",
                PEER_PROGRAM,
                directory / "lmplz.bin",
                source,
                peer_output_path,
            ],
            output=peer_output_path,
        )

    for model in ("lmplz.bin", "lmplz.tgm"):  # Warms the kernel cache.
        run_filter(model, small)
    costs = measure_interleaved(
        {
            "loop": partial(run_peer_loop, large),
            "bin": partial(run_filter, "lmplz.bin", large),
            "native": partial(run_filter, "lmplz.tgm", large),
            "small loop": partial(run_peer_loop, small),
            "small": partial(run_filter, "lmplz.bin", small),
        },
        rounds,
    )
    pairs = zip(read_perplexities(output_path), read_perplexities(peer_output_path), strict=True)
    if (max_relative_error := max(abs(a / b - 1) for a, b in pairs)) > 1e-4:
        sys.exit(
            f"{job}: a perplexity differs from the loop's by {max_relative_error:.1e} of its value."
        )
    print(f"{job}: perplexities agree within {max_relative_error:.1e}", file=sys.stderr)
    loop_cost, binary_cost, native_cost, small_loop_cost, small_cost = costs.values()
    return [
        BenchmarkRow(job, "a `kenlm` loop", binary_cost.seconds, loop_cost.seconds, "s", 3),
        BenchmarkRow(
            "... from a native model",
            "a `kenlm` loop",
            native_cost.seconds,
            loop_cost.seconds,
            "s",
            3,
        ),
        BenchmarkRow(
            "... on a tenth of the input",
            "a `kenlm` loop",
            small_cost.seconds,
            small_loop_cost.seconds,
            "s",
            0.5,
        ),
        BenchmarkRow(
            job,
            "tallygram on a tenth of the input",
            binary_cost.megabytes,
            small_cost.megabytes,
            "MB",
            0.95,
        ),
    ]


def write_documents(directory, suffix, sentence_count, copy_count):
    path = directory / f"{sentence_count}x{copy_count}.{suffix}"
    if not path.exists():
        lines = (directory / "test.txt").read_text("utf-8").split("\n")[:-1] * copy_count
        texts = [
            "\n".join(lines[start : start + sentence_count])
            for start in range(0, len(lines), sentence_count)
        ]
        records = [
            {"id": i, "url": f"https://example.org/{i}", "text": text}
            for i, text in enumerate(texts)
        ]
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(records), path, use_dictionary=False)
        else:
            with xopen(path, "wt", encoding="utf-8") as file:
                file.writelines(
                    f"{row}\n" for row in (texts if suffix == "txt" else map(json.dumps, records))
                )
    return path


def read_perplexities(path):
    if path.suffix == ".parquet":
        return pq.read_table(path)["perplexity"].to_pylist()
    with xopen(path) as file:
        return [json.loads(line)["perplexity"] for line in file]


if __name__ == "__main__":
    main()
