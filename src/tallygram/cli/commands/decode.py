"""`tallygram decode`: turn a CTC acoustic model's logits into transcripts."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from itertools import chain, starmap
from typing import Any

from tallygram.cli import transcripts
from tallygram.cli.options import add_model_loading_options
from tallygram.errors import OptionError, TextError, validate_integer
lazy from tallygram.api.decoding import Decoder
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import load_model
lazy from tallygram.execution.threads import map_in_order, resolve_thread_count
lazy from tallygram.files.reading import open_input, read_lines
lazy from tallygram.files.rows import decode_lines
lazy from tallygram.lm.decoding.beam_search import get_batch_decoder
lazy from tallygram.lm.decoding.hypotheses import Hypothesis, find_hypotheses
lazy from tallygram.lm.decoding.labels import LabelSet
lazy from tallygram.lm.decoding.logits import Utterance, iterate_utterances
lazy from tallygram.lm.scoring.row_formatter import format_cell

_NBEST_HEADER = "id\tscore\ttext\tacoustic_score\tlm_log10_prob"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a native (.tgm), ARPA or KenLM file, or `none`")
    add(
        "logits",
        nargs="+",
        metavar="LOGITS",
        help="a .npz file with an array of shape (frames, labels) per id, a .npy file, a directory "
        "of those, or -",
    )
    add(
        "--labels",
        required=True,
        metavar="FILE",
        help="the labels of the columns: a JSON list, vocab.json, tokenizer.json, SentencePiece "
        ".model, or one label per line",
    )
    add("--blank", type=_parse_blank, metavar="INDEX|LABEL", help="CTC's blank (default: by name)")
    add(
        "--token-unit",
        choices=("word", "label"),
        help="what each token of the model is (default: from its tokenizer and vocabulary)",
    )
    add("--alpha", type=float, metavar="A", help="weight of the model (default: 0.5)")
    add("--beta", type=float, metavar="B", help="bonus per token (default: 1)")
    add("--oov-penalty", type=float, metavar="P", help="penalty per unknown token (default: 1)")
    add("--beam", type=int, metavar="N", help="maximum number of hypotheses (default: 100)")
    add("--hotwords", metavar="FILE", help="words or phrases to favor, one per line")
    add("--hotword-weight", type=float, metavar="W", help="bonus per hotword (default: 7)")
    add(
        "--nbest",
        type=int,
        metavar="N",
        help="write up to N scored hypotheses per utterance as TSV; --json adds the word frames",
    )
    transcripts.add_transcript_options(parser, "DEV_LOGITS")
    add_model_loading_options(parser)


def run_command(options: Namespace) -> None:
    transcripts.validate_transcript_paths(
        options, *options.logits, options.labels, options.hotwords
    )
    if options.tune and (options.alpha, options.beta, options.oov_penalty) != (None, None, None):
        raise OptionError("--tune fits --alpha, --beta and --oov-penalty. Omit it or them.")
    nbest = 1 if options.nbest is None else validate_integer("nbest", options.nbest, 1)
    model = None if options.model == "none" else load_model(options)
    hotwords = options.hotwords and _read_hotwords(options.hotwords, options.encoding or "utf-8")
    # `call_with_options` omits arguments that are None.
    decoder = call_with_options(partial(Decoder, model), options, hotwords=hotwords)
    if options.tune:
        logits, references = options.tune
        decoder = call_with_options(decoder.tune, options, logits=logits, references=references)
        transcripts.report_tuning(decoder.tuning, options)

    batch_decoder = get_batch_decoder(decoder)
    utterances = _iterate_distinct_utterances(options.logits, batch_decoder.tables.labels)
    thread_count = resolve_thread_count(options.threads)
    if options.nbest is None and not options.json:
        results = batch_decoder.decode_stream(utterances, thread_count)
        lines = (transcripts.format_transcript(str(item.id), text) for item, text in results)
        transcripts.write_lines(lines, options)
        return

    def decode_utterance(utterance: Utterance) -> tuple[str, list[Hypothesis]]:
        return str(utterance.id), find_hypotheses(batch_decoder, utterance, nbest)

    nbest_lists = map_in_order(decode_utterance, utterances, thread_count)
    if options.json:
        summary = {
            name: getattr(decoder, name) for name in ("alpha", "beta", "oov_penalty", "beam")
        }
        summary["tuning"] = transcripts.summarize_tuning(decoder.tuning)
        summary["transcripts"] = list(starmap(_summarize_hypotheses, nbest_lists))
        transcripts.write_json(summary, options)
    else:
        rows = (_format_row(key, entry) for key, entries in nbest_lists for entry in entries)
        transcripts.write_lines(chain([_NBEST_HEADER], rows), options)


def _parse_blank(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _read_hotwords(path: str, encoding: str) -> list[str]:
    with open_input(path) as source:
        text = "".join(map(decode_lines, read_lines(source, encoding)))
    return text.replace("\ufeff", "").splitlines()


def _iterate_distinct_utterances(paths: list[str], labels: LabelSet) -> Iterator[Utterance]:
    names_by_id: dict[str | None, str] = {}
    for path in paths:
        for utterance in iterate_utterances(path, None, labels):
            if utterance.id in names_by_id:
                raise TextError(
                    f"{utterance.name}: the id {utterance.id!r} is also that of "
                    f"{names_by_id[utterance.id]}. Each utterance needs a distinct id."
                )
            names_by_id[utterance.id] = utterance.name
            yield utterance


def _summarize_hypotheses(utterance_id: str, hypotheses: list[Hypothesis]) -> dict[str, Any]:
    entries = [
        vars(hypothesis) | {"words": [word._asdict() for word in hypothesis.words]}
        for hypothesis in hypotheses
    ]
    return {"id": utterance_id, "text": hypotheses[0].text, "hypotheses": entries}


def _format_row(utterance_id: str, hypothesis: Hypothesis) -> str:
    lm_cell = "" if hypothesis.lm_log10_prob is None else f"{hypothesis.lm_log10_prob:.6f}"
    return (
        f"{format_cell(utterance_id)}\t{hypothesis.score:.6f}\t{format_cell(hypothesis.text)}\t"
        f"{hypothesis.acoustic_score:.6f}\t{lm_cell}"
    )
