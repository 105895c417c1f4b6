"""Time pyctcdecode and flashlight on one task, in the Python of TALLYGRAM_PEER_PYTHON.

`decoding.py` writes the task, a JSON file, and reads this script's JSON output.
"""

import json
import logging
import math
import sys
import time

import numpy as np
from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from pyctcdecode import build_ctcdecoder

BEAM = 100
# pyctcdecode's default, in natural logarithms. torchaudio's default for flashlight, 50, is slower.
BEAM_THRESHOLD = 10
FLASHLIGHT_LABELS_PER_FRAME = 10


def make_pyctcdecode_decoder(task):
    labels = ["" if index == 0 else label for index, label in enumerate(task["labels"])]
    if "|" in labels:  # Otherwise pyctcdecode would write the special labels in the text.
        labels = [" " if label == "|" else label for label in labels]
    decoder = build_ctcdecoder(labels, task["model"], list(task["spellings"]), alpha=0.3, beta=1.0)
    return lambda logits: decoder.decode(logits, beam_width=BEAM)


def make_flashlight_decoder(task):
    labels, words = task["labels"], Dictionary([*task["spellings"], "<unk>"])
    model = KenLM(task["model"], words)
    silence = labels.index("|") if "|" in labels else 0
    trie, start = flashlight.Trie(len(labels), silence), model.start(False)
    for index, spelling in enumerate(task["spellings"].values()):
        trie.insert(spelling, index, model.score(start, index)[1])
    trie.smear(flashlight.SmearingMode.MAX)
    options = flashlight.LexiconDecoderOptions(
        beam_size=BEAM,
        beam_size_token=FLASHLIGHT_LABELS_PER_FRAME,
        beam_threshold=BEAM_THRESHOLD,
        lm_weight=0.3 * math.log(10),
        word_score=0.0,
        unk_score=-math.inf,
        sil_score=0.0,
        log_add=False,
        criterion_type=flashlight.CriterionType.CTC,
    )
    unknown_index = words.get_index("<unk>")
    decoder = flashlight.LexiconDecoder(options, trie, model, silence, 0, unknown_index, [], False)

    def decode(logits):
        results = decoder.decode(logits.ctypes.data, *logits.shape)
        return " ".join(words.get_entry(index) for index in results[0].words if index >= 0)

    return decode


def main():
    logging.disable()
    with open(sys.argv[1], encoding="utf-8") as file:
        task = json.load(file)
    utterances = [logits.astype(np.float32) for logits in np.load(task["logits"]).values()]
    results = {}
    for name, make_decoder in [
        ("pyctcdecode", make_pyctcdecode_decoder),
        ("flashlight", make_flashlight_decoder),
    ]:
        decode, start = make_decoder(task), time.process_time()
        texts = list(map(decode, utterances))
        results[name] = {"seconds": time.process_time() - start, "texts": texts}
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
