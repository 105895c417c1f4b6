import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
from datatrove.utils.perplexity import MODEL_REPO
from fsspec.core import strip_protocol
from huggingface_hub import cached_assets_path, hf_hub_url

ROOT = Path(__file__).parents[2]


def add_to_cache(assets, name, content):
    """Add a file to datatrove's download cache, since it cannot load a model from a path."""
    directory = cached_assets_path("datatrove", assets_dir=assets)
    path = directory / strip_protocol(hf_hub_url(MODEL_REPO, f"austen/{name}")).replace("/", "_")
    path.write_bytes(content)
    Path(f"{path}.completed").touch()


def test_perplexities_match_kenlm(austen, build_model, run_with_both_modules, tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        input=austen / "dev.txt", model_prefix=tmp_path / "sp", vocab_size=2000, minloglevel=2
    )
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "sp.model"))
    pieces = tokenizer.encode((austen / "train.txt").read_text().splitlines(), out_type=str)
    (tmp_path / "pieces.txt").write_text("".join(" ".join(line) + "\n" for line in pieces), "utf-8")
    _, binary = build_model(tmp_path / "pieces.txt", tmp_path)
    add_to_cache(tmp_path / "assets", "en.arpa.bin", binary.read_bytes())
    add_to_cache(tmp_path / "assets", "en.sp.model", (tmp_path / "sp.model").read_bytes())

    novel = (austen / "novels/persuasion.txt").read_text("utf-8")
    texts = [*novel.split("\n\n"), novel, "", "xq zzv 123 <s> 語 \0 kjw"]
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    variables = {"HF_HUB_OFFLINE": "1", "HF_ASSETS_CACHE": str(tmp_path / "assets")}
    actual, expected = run_with_both_modules(
        "run_datatrove.py", tmp_path / "texts.json", **variables
    )
    assert actual == expected
    assert len(actual["perplexities"]) == len(texts)
    assert len(set(actual["perplexities"])) > 300

    # The documented recipe, with this model in place of the one that it downloads.
    recipe = (ROOT / "docs/migration.md").read_text("utf-8").partition("### datatrove")[2]
    program = re.search(r"```python\n(.*?)```", recipe, re.S)[1].replace("wikipedia", "austen")
    (tmp_path / "documents").mkdir()
    pq.write_table(pa.table({"text": [novel]}), tmp_path / "documents/novel.parquet")
    command = [sys.executable, "-c", program]
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
    [summary_path] = (tmp_path / "stats").rglob("*.json")
    mean = json.loads(summary_path.read_text())["summary"]["mean"]
    assert mean == pytest.approx(expected["perplexities"][texts.index(novel)])
