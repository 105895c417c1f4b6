"""Decode in each of the ways that pyctcdecode offers, with whichever `kenlm` is installed."""

import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import kenlm
import numpy as np
from pyctcdecode import BeamSearchDecoderCTC, build_ctcdecoder

model, inputs = sys.argv[1:]
arrays = dict(np.load(inputs))
labels, unigrams = arrays.pop("labels").tolist(), arrays.pop("unigrams").tolist()
utterances = list(arrays.values())

decoder = build_ctcdecoder(labels, model, None if model.endswith(".arpa") else unigrams)
with multiprocessing.get_context("fork").Pool(2) as pool:
    pooled = decoder.decode_batch(pool, utterances)
best_beams = [decoder.decode_beams(logits)[0] for logits in utterances]
with tempfile.TemporaryDirectory() as directory:
    decoder.save_to_dir(directory)
    files = sorted(path.name for path in Path(directory, "language_model").iterdir())
    reloaded = BeamSearchDecoderCTC.load_from_dir(directory)
    results = {
        "module": kenlm.Model.__module__,
        "sequential": [decoder.decode(logits) for logits in utterances],
        "scores": [float(beam[-1]) for beam in best_beams],
        "pooled": pooled,
        "reloaded": [reloaded.decode(logits) for logits in utterances],
        "files": files,
    }
print(json.dumps(results))
