"""Each public Python call, on the inputs of `every_command`, within one process."""

import io
import re
import time
from collections import deque
from statistics import median

import numpy as np
import sentencepiece
from every_command import make_inputs
from kenlm_process import KenlmProcess
from measuring import format_value, print_markdown_table

import tallygram as tg

# Each runs once per input `x`. Values: the name of the inputs, and any equivalent call to KenLM.
SHORT_CALLS = {
    "model.score(x)": ("sentences", "model.score(x)"),
    "model.score(x)  # tokens": ("token_lists", "model.score(' '.join(x))"),
    "model.score_words(x)": ("sentences", "list(model.full_scores(x))"),
    "model.tokenize(x)": ("sentences", None),
    "model.score_displayed(x)": ("sentences", None),
    "model.advance(state, x)": ("words", "model.BaseScore(before, x, after)"),
    "x in model": ("words", "x in model"),
    "model.prob('of', x)": ("contexts", None),
    "model.state(x)": ("contexts", None),
    "model.predict(x)": ("contexts", None),
    "model.distribution(x)": ("contexts", None),
    "token_model.predict_token_probs([[x]], 0)": ("numbers", None),
    "decoder.decode(x)": ("utterances", None),
    "decoder.decode_nbest(x)": ("utterances", None),
    "[(s := decoder.start_stream()).feed(x), s.get_text(), s.get_hypotheses()]": (
        "utterances",
        None,
    ),
    "decoder.with_hotwords(x)": ("hotword_lists", None),
    "index.count(x)": ("contexts", None),
    "index.find(x)": ("contexts", None),
    "index.count_next_tokens(x)": ("contexts", None),
    "index.find_longest_matches(x)": ("sentences", None),
    "counts[x]": ("contexts", None),
    "estimates.prob((x,))": ("words", None),
    "tg.estimate(x, 5000)": ("numbers", None),
    "tg.test(x, 5000, above=0.01)": ("numbers", None),
    "tg.power(size=x, rate=0.5)": ("numbers", None),
    "tg.binomial(x, 0.3, at_most=9)": ("numbers", None),
    "tg.coverage(x, 0.3)": ("numbers", None),
}
_PEER_SETUP = """
from collections import deque
before, after = kenlm.State(), kenlm.State()
model.BeginSentenceWrite(before)
"""
# Each runs once. Relative times are multiples of the first call's time.
LONG_CALLS = [
    "tg.train(lines, 5)",
    "tg.count(lines, 5)",
    "tg.train(counts, 5)",
    "tg.split(lines)",
    "tg.compare(lines, sentences, orders=[3])",
    "tg.mix([model, base_model])",
    "tg.mix([model, base_model], dev=sentences)",
    "tg.prune(model)",
    "tg.prune(model, target_size='5M')",
    "tg.convert(model, vocab=base_model.vocabulary, order=4)",
    "tg.filter(base_model, directory / 'text.jsonl', directory / 'out.jsonl')",
    "tg.filter(base_model, directory / 'text.jsonl', summary=True, max_repetition=0.5)",
    "model.score_documents(lines)",
    "tg.Classifier().set_params(order=2).fit(lines, line_parities).get_params()",
    "[classifier.predict(lines), classifier.predict_proba(lines)]",
    "[classifier.predict_log_proba(lines), classifier.score(lines, line_parities)]",
    "tg.load(directory / 'model.tgm').close()",
    "model.save(directory / 'out.tgm')",
    "model.check()",
    "model.score_batch(lines)",
    "model.perplexity(lines)",
    "model.write_scores(lines, BytesIO())",
    "model.distributions(contexts)",
    "model.generate(len(lines) // 10)",
    "counts.save(directory / 'out.counts')",
    "tg.Decoder(base_model, decoder.labels).decode_batch(utterances)",
    "decoder.tune(utterances, transcripts)",
    "tg.rescore(base_model, directory / 'nbest.tsv', alpha=0.5)",
    "tg.build_index(lines)",
    "tg.load_index(directory / 'text.tgi')",
    "index.count_batch(lines)",
    "index.find_longest_matches_batch(lines)",
    "index.overlap(lines)",
    "counts.summary()",
    "counts.most_common(5)",
    "deque(counts.items(2), 0)",
    "counts.table(2)",
    "[table.mle(), table.laplace(), table.lidstone(0.1), table.dirichlet(2), table.turing()]",
    "[table.good_turing(), table.katz(), table.witten_bell(), table.absolute()]",
    "[table.held_out(held_out_table), table.deleted(held_out_table)]",
    "tg.CountTable.from_counts_of_counts(table.counts_of_counts)",
    "tg.evaluate('wer', gold, systems)",
    "tg.evaluate('wer', gold, systems, ignore_words=['the'], error_analysis=True)",
    "[result.to_dict(), result.to_latex(), result.to_markdown(), result.layout()]",
    "result.estimate_sample_size('sys1', 'sys2')",
    "tg.table([result])",
    "tg.agreement(directory / 'labels.tsv', columns=[1, 2])",
    "tg.rank(directory / 'votes.csv')",
    "[result.plot(), result.write_report(directory / 'out.html')]",
]


def benchmark_calls(directory, rounds, name_pattern):
    namespaces = [_build_namespace(make_inputs(directory / str(scale), scale)) for scale in (1, 10)]
    rows = []
    with KenlmProcess() as peer:
        input_lists = {inputs: namespaces[1][inputs] for inputs, _ in SHORT_CALLS.values()}
        peer.load_model(namespaces[1]["directory"] / "model.bin", **input_lists)
        peer.run_statements(_PEER_SETUP)
        for call, (inputs, peer_call) in SHORT_CALLS.items():
            if not re.search(name_pattern, call):
                continue
            small, large = (
                _time_per_input(call, inputs, namespace, rounds) for namespace in namespaces
            )
            ratio_cell = ""
            if peer_call:
                loop = _format_loop(peer_call, inputs)
                _, *durations = (peer.time_expression(loop).seconds for _ in range(rounds + 1))
                ratio = 1e6 * median(durations) / len(input_lists[inputs]) / large
                ratio_cell = f"**{ratio:.2g}x**" if ratio < 2 else f"{ratio:.2g}x"
            rows.append(
                [f"`{call}`", format_value(small, "µs"), format_value(large, "µs"), ratio_cell]
            )
    print_markdown_table(
        "Short calls", ["Call", "1x input", "10x input", "Speed-up over `kenlm`"], rows
    )

    durations = {}
    for call in filter(
        lambda call: call == LONG_CALLS[0] or re.search(name_pattern, call), LONG_CALLS
    ):
        # Slow calls are timed once.
        round_count = rounds if _time_expression(call, namespaces[0], 1) < 0.3 else 1
        durations[call] = [
            _time_expression(call, namespace, round_count) for namespace in namespaces
        ]
    baseline_seconds = durations[LONG_CALLS[0]][1]
    rows = [
        [
            f"`{call}`",
            format_value(small, "s"),
            format_value(large, "s"),
            f"{large / baseline_seconds:.1f}",
        ]
        for call, (small, large) in sorted(durations.items(), key=lambda item: -item[1][1])
    ]
    print_markdown_table("Long calls", ["Call", "1x input", "10x input", "Relative time"], rows)
    return True


def _build_namespace(directory):
    """Return the variables that the timed expressions refer to."""

    def read_lines(name):
        return (directory / name).read_text("utf-8").split("\n")[:-1]

    model, counts = tg.load(directory / "model.tgm"), tg.count(directory / "text.txt", 5)
    model.save(directory / "model.bin")
    sentences = read_lines("test.txt")
    token_lists = [sentence.split() for sentence in sentences]
    gold = read_lines("ref.txt")
    systems = {name: read_lines(f"{name}.txt") for name in ("sys1", "sys2")}
    return {
        "tg": tg,
        "BytesIO": io.BytesIO,
        "deque": deque,
        "directory": directory,
        "model": model,
        "base_model": tg.load(directory / "base.tgm"),
        "state": model.state(),
        "token_model": _train_token_model(sentences, directory),
        "decoder": tg.Decoder(directory / "base.tgm", directory / "labels.json"),
        "utterances": list(np.load(directory / "logits.npz").values()),
        "transcripts": read_lines("transcripts.txt"),
        "hotword_lists": [line.split() for line in read_lines("transcripts.txt")],
        "index": tg.load_index(directory / "text.tgi"),
        "counts": counts,
        "table": counts.table(2),
        "held_out_table": tg.count(sentences, 2).table(2),
        "estimates": counts.table(1).good_turing(),
        "lines": (lines := read_lines("text.txt")),
        "line_parities": np.arange(len(lines)) % 2,
        "classifier": tg.Classifier().fit(sentences, np.arange(len(sentences)) % 2),
        "sentences": sentences,
        "token_lists": token_lists,
        "numbers": range(100, 300),
        "words": [word for tokens in token_lists for word in tokens],
        "contexts": [tokens[:3] for tokens in token_lists[:500]],
        "gold": gold,
        "systems": systems,
        "result": tg.evaluate("wer", gold, systems),
    }


def _train_token_model(sentences, directory):
    """Return a model with a SentencePiece tokenizer of 1,000 pieces."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_prefix=str(directory / "pieces"),
        vocab_size=1000,
        minloglevel=2,
    )
    return tg.train(sentences, 4, tokenizer=directory / "pieces.model")


def _format_loop(call, inputs):
    return f"deque(({call.partition('#')[0]} for x in {inputs}), 0)"


def _time_per_input(call, inputs, namespace, rounds):
    """Return the median microseconds per input, after one warm-up run."""
    loop = _format_loop(call, inputs)
    _time_expression(loop, namespace, 1)
    return 1e6 * _time_expression(loop, namespace, rounds) / len(namespace[inputs])


def _time_expression(expression, namespace, rounds):
    durations = []
    for _ in range(rounds):
        for old_output in namespace["directory"].glob("out*"):
            old_output.unlink()
        start = time.perf_counter()
        eval(expression, namespace)
        durations.append(time.perf_counter() - start)
    return median(durations)
