"""Run datatrove's perplexity step, with whichever `kenlm` is installed."""

import json
import sys
import tempfile
from pathlib import Path

import kenlm
from datatrove.data import Document
from datatrove.pipeline.stats import CCNetPerplexityStats

texts = json.loads(Path(sys.argv[1]).read_text("utf-8"))
with tempfile.TemporaryDirectory() as directory:
    step = CCNetPerplexityStats(directory, "austen", "en", groups_to_compute=["summary"])
    documents = step.run([Document(text, str(number)) for number, text in enumerate(texts)])
    perplexities = [document.metadata["ccnet_perplexity_austen_en"] for document in documents]
print(json.dumps({"module": kenlm.Model.__module__, "perplexities": perplexities}))
