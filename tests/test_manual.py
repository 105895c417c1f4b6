"""The manual: its shell examples run, and its Python reference has every public name."""

import fnmatch
import json
import re
import shlex
from itertools import groupby, starmap
from pathlib import Path

import pytest
from samples import make_zipf_lines
from xopen import xopen

import tallygram as tg
from tallygram.cli.parser import build_parser, parse_arguments

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
OUTPUT_FLAGS = ("-o", "--output", "--rejects", "--items", "--report", "--arpa", ">")


def extract_commands(page):
    """Yield the arguments of each `tallygram` command in a page's shell blocks."""
    for block in re.findall(r"^```(?:sh|bash)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        for line in block.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True) if "tallygram " in line else []
            for _, group in groupby(words, lambda word: word in ("|", "&&")):
                if (command := list(group))[0] == "tallygram":
                    yield command[1:]


def make_sentences(name, count=3000):
    """Return `count` sentences over a shared vocabulary of 60 words, seeded by `name`."""
    return make_zipf_lines(30 * count, 60, seed=sum(name.encode()))[:count]


def make_line_writer(make_lines):
    """Return a function that writes `make_lines(file_name)` to a path."""

    def write_lines(path):
        with xopen(path, "wt", encoding="utf-8", threads=0) as file:
            file.writelines(f"{line}\n" for line in make_lines(path.name))

    return write_lines


def make_table_writer(header, format_row, row_count=40):
    """Return a function that writes `header`, then `format_row(index, sentence)` for each row."""
    header_lines = [header] if header else []
    return make_line_writer(
        lambda name: [
            *header_lines,
            *starmap(format_row, enumerate(make_sentences(name, row_count))),
        ]
    )


def write_model(path):
    tg.train(make_sentences(path.name, 100)).save(path)


def write_scores(path):
    with open(path, "wb") as file:
        tg.train(make_sentences(path.name, 100)).write_scores(make_sentences("test", 40), file)


def write_parquet(path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"text": make_sentences(path.name, 40)}), path)


def write_sentencepiece_model(path):
    with open(path, "wb") as file:
        pytest.importorskip("sentencepiece").SentencePieceTrainer.train(
            sentence_iterator=iter(make_sentences(path.name, 40)),
            model_writer=file,
            vocab_size=20,
            minloglevel=2,
        )


def write_harness_logs(directory):
    """Write lm-eval samples of two models, on tasks with different metrics and filters."""
    choice_task = (["acc", "acc_norm"], ["none"])
    tasks = {"arc_easy": choice_task, "arc_challenge": choice_task}
    tasks["gsm8k"] = (["exact_match"], ["strict-match", "flexible-extract"])
    for period, model in enumerate(["old", "new"], 2):
        (directory / model).mkdir(parents=True, exist_ok=True)
        for task, (metrics, filters) in tasks.items():
            samples = [
                {"doc_id": index, "doc": {}, "resps": [], "filtered_resps": [], "filter": name}
                | {"metrics": metrics, **dict.fromkeys(metrics, index % period > 0)}
                for name in filters
                for index in range(20)
            ]
            path = directory / model / f"samples_{task}_2027-01-01T00-00-00.jsonl"
            path.write_text("\n".join(map(json.dumps, samples)))


def format_vote(index, _):
    vote = {"model_a": "abc"[index % 3], "model_b": "bca"[index % 3], "language": "English"}
    return json.dumps(vote | {"winner": f"model_{'ab'[index % 2]}", "question_id": index // 4})


# Maps file name patterns to the function that writes such an input. The first match is used.
INPUT_WRITERS = {
    "*.tgm *.arpa *.arpa.gz *.bin *.binary": write_model,
    "*.model": write_sentencepiece_model,
    "livebench.parquet": lambda path: (
        pytest.importorskip("pandas")
        .DataFrame(
            {"model": list("aabb"), "question_id": [1, 2, 1, 2], "score": [1, 0, 1, 1]}
            | {"task": "algebra", "category": "math", "tstamp": 0}
        )
        .to_parquet(path)
    ),
    "seeds.csv": make_table_writer("model,seed,score", lambda i, text: f"m{i % 2},{i},{len(text)}"),
    "*_results.jsonl": make_table_writer(
        "", lambda i, text: json.dumps({"task_id": i // 4, "passed": len(text) % 2 > 0})
    ),
    "*.parquet": write_parquet,
    "battles.jsonl": make_table_writer("", format_vote),
    "*.jsonl *.jsonl.*": make_table_writer(
        "", lambda _, text: json.dumps({"text": text, "raw_content": text})
    ),
    "*.trn": make_table_writer("", lambda i, text: f"{text} (u{i})"),
    "utt2spk": make_table_writer("", lambda i, _: f"u{i} speaker{i % 8}"),
    "stimuli.csv": make_table_writer("item,sentence", lambda i, text: f"{i},{text}"),
    "judge.csv human.csv": make_table_writer("id,score", lambda i, text: f"q{i},{len(text)}"),
    "lengths.csv": make_table_writer("id,words", lambda i, text: f"{i},{len(text)}"),
    "predictions.csv": make_table_writer(
        "gold,predicted", lambda i, _: f"{LABELS[i % 2]},{LABELS[i % 3 > 0]}"
    ),
    "small.tsv large.tsv": write_scores,
    "vocab*.txt": make_table_writer("", lambda i, _: f"w{i}"),
    "ref*.txt old.txt new.txt stimuli.txt": make_line_writer(lambda name: make_sentences(name, 40)),
    "*.txt *.txt.*": make_line_writer(make_sentences),
}
LABELS = ("ham", "spam")


def create_inputs(words):
    """Write a command's input files, and return its arguments with wildcards expanded.

    Return None if the command needs a cluster, a pipe or a file that no writer matches.
    """
    if any(re.search(r"^[/~]|\$|^-$|^<$|^--scheduler", word) for word in words):
        return None
    expanded = []
    for flag, word in zip(["", *words], words, strict=False):
        if flag in OUTPUT_FLAGS:
            expanded.append(word)
            continue
        if word.startswith("logs/"):
            write_harness_logs(Path(word))
            expanded.append(word)
            continue
        name = word + "*.jsonl" if word.endswith("/") else word
        names = [name.replace("*", letter) for letter in "ab"] if "*" in name else [name]
        expanded += [word] if word.endswith("/") else names
        for path in (Path(name) for name in names if not Path(name).exists()):
            matching_writers = (
                writer
                for patterns, writer in INPUT_WRITERS.items()
                if any(fnmatch.fnmatch(path.name, pattern) for pattern in patterns.split())
            )
            if writer := next(matching_writers, None):
                path.parent.mkdir(parents=True, exist_ok=True)
                writer(path)
            elif re.fullmatch(r"[\w/.-]+\.[a-z]\w*", word):
                return None
    return expanded


@pytest.mark.filterwarnings("ignore::tallygram.TallygramWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(extract_commands(page))], ids=lambda page: page.name
)
def test_shell_examples(page, cli, tmp_path, monkeypatch):
    """Run a page's commands in order. Only parse those whose inputs cannot be created."""
    monkeypatch.chdir(tmp_path)
    for command in extract_commands(page):
        target = command[command.index(">") + 1] if ">" in command else None
        words = command[: command.index(">")] if target else command
        if "--help" not in words:
            arguments = words[: words.index("<")] if "<" in words else words
            assert parse_arguments(arguments)
        if words := create_inputs(words):
            result = cli(*words)
            assert result.status == 0, (shlex.join(command), result.messages)
            if target and "/" not in target:
                Path(target).write_text(result.stdout, "utf-8")


def test_the_manual_names_every_command():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    [commands] = [action.choices for action in build_parser()._actions if action.choices]
    assert [name for name in commands if not re.search(rf"(tallygram |`|# ){name}\b", manual)] == []


def test_the_python_reference_has_every_public_name():
    page = (ROOT / "docs/python.md").read_text("utf-8")
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"(?<!`)`([^`\n]+)`(?!`)", page))))
    members = [
        name for public_class in (tg.Model, tg.Counts, tg.CountTable) for name in vars(public_class)
    ]
    public = {name for name in [*tg.__all__, *members] if not name.startswith("_")}
    assert public - documented == set()
