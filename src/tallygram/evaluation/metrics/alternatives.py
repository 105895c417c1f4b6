"""Alternative transcriptions in the notation of sclite, NIST's speech recognition scorer.

`{ okay / ok }` accepts either word. `@` is the empty word, so `{ a / @ }` makes `a` optional.
"""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.evaluation.readers.items import Items
from tallygram.kernels.arrays import Int32s, Int64s
from tallygram.kernels.kernel import kernel

MAX_CELLS = 1 << 26  # The limit for one item's int64 cost matrix: 512 MiB.

_EMPTY_SYMBOL = -1  # The symbol of a node without a word: the start, the end, and each @.
# sclite's costs are 4 for a substitution and 3 for an insertion or deletion. They are scaled by
# 2^20, so that the cost of skipping an @ only breaks ties.
_SUBSTITUTION_COST, _GAP_COST, _EMPTY_COST = 4 << 20, 3 << 20, 1
_INFINITE_COST = 1 << 60
_TOKEN_PATTERN = re.compile(r"[{}]|[^\s{}]+")
_UNBALANCED_REMEDY = "Balance the braces, or pass --no-alternatives to score them as text."


class _WordGraph(NamedTuple):
    """A word graph in topological order. Each path from the first to the last node is a text."""

    symbols: Int32s  # The word id of each node, or `_EMPTY_SYMBOL`.
    predecessor_offsets: Int32s  # CSR offsets into `predecessors`.
    predecessors: Int32s


def resolve_alternatives(
    gold: Items, output: Items, normalize: Callable[[str], str]
) -> tuple[Items, Items]:
    """In each reference and hypothesis, select the alternatives that minimize alignment cost.

    The results are normalized. `normalize` receives the text between the notation's symbols.
    """
    references, hypotheses = list(gold.values), list(output.values)
    for index, (reference, hypothesis) in enumerate(zip(references, hypotheses, strict=True)):
        if not any(character in line for line in (reference, hypothesis) for character in "{}@"):
            references[index], hypotheses[index] = normalize(reference), normalize(hypothesis)
            continue
        vocabulary: dict[str, int] = {}
        graphs = [_parse_graph(items, index, normalize, vocabulary) for items in (gold, output)]
        row_count, column_count = (len(graph.symbols) for graph in graphs)
        if row_count * column_count > MAX_CELLS:
            raise TextError(
                f"{gold.format_location(index)}: aligning {row_count - 2:,} words with "
                f"{column_count - 2:,} exceeds the limit of {MAX_CELLS:,} pairs for an item with "
                "alternatives. Split it into shorter items."
            )
        masks = [np.zeros(count, np.int32) for count in (row_count, column_count)]
        costs = np.empty(row_count * column_count, np.int64)
        _align_graphs(graphs[0], graphs[1], costs, masks[0], masks[1])
        words = list(vocabulary)
        references[index], hypotheses[index] = (
            " ".join(
                words[symbol]
                for symbol in graph.symbols[mask > 0].tolist()
                if symbol != _EMPTY_SYMBOL
            )
            for graph, mask in zip(graphs, masks, strict=True)
        )
    return gold._replace(values=references), output._replace(values=hypotheses)


def _parse_graph(
    items: Items, index: int, normalize: Callable[[str], str], vocabulary: dict[str, int]
) -> _WordGraph:
    """Parse item `index` into a word graph, adding new words to `vocabulary`."""
    symbols, predecessors, tail_nodes = [_EMPTY_SYMBOL], [list[int]()], [0]
    open_groups: list[tuple[list[int], list[int]]] = []  # (entry nodes, exit nodes) per `{`.
    for is_syntax, tokens in groupby(_iterate_tokens(items.values[index]), itemgetter(1)):
        texts = [text for text, _ in tokens]
        for text in texts if is_syntax else normalize(" ".join(texts)).split() or [""]:
            if not is_syntax or text == "@":
                is_word = bool(text) and not is_syntax
                symbols.append(
                    vocabulary.setdefault(text, len(vocabulary)) if is_word else _EMPTY_SYMBOL
                )
                predecessors.append(tail_nodes)
                tail_nodes = [len(symbols) - 1]
            elif text == "{":
                open_groups.append((tail_nodes, []))
            elif not open_groups:
                raise items.make_error(index, f"has a }} without a {{. {_UNBALANCED_REMEDY}")
            else:
                entry_nodes, exit_nodes = open_groups.pop() if text == "}" else open_groups[-1]
                if tail_nodes is not entry_nodes:  # As in sclite, an empty alternative must be @.
                    exit_nodes += tail_nodes
                tail_nodes = exit_nodes if text == "}" and exit_nodes else entry_nodes
    if open_groups:
        raise items.make_error(index, f"has a {{ without a }}. {_UNBALANCED_REMEDY}")
    predecessors.append(tail_nodes)
    offsets = [0, *accumulate(map(len, predecessors))]
    arrays = [*symbols, _EMPTY_SYMBOL], offsets, list(chain.from_iterable(predecessors))
    return _WordGraph._make(np.array(values, np.int32) for values in arrays)


def _iterate_tokens(line: str) -> Iterator[tuple[str, bool]]:
    """Yield each token, and whether it is syntax: a brace, `@`, or a slash inside braces."""
    depth = 0
    for token in _TOKEN_PATTERN.findall(line):
        depth += (token == "{") - (token == "}")
        for part in filter(None, re.split("(/)", token) if depth else [token]):
            yield part, part in ("{", "}", "@") or (part == "/" and depth > 0)


@kernel
def _align_graphs(
    reference: _WordGraph,
    hypothesis: _WordGraph,
    costs: Int64s,
    row_mask: Int32s,
    column_mask: Int32s,
) -> None:
    """Fill `costs`, shaped (reference nodes, hypothesis nodes), and backtrace.

    `row_mask` and `column_mask` are set to 1 at the nodes of the minimum-cost alignment.
    """
    column_count = len(hypothesis.symbols)
    costs[0] = 0
    for cell in range(1, len(costs)):
        _update_cell(reference, hypothesis, costs, cell)
    cell = len(costs) - 1
    while cell:
        row_mask[cell // column_count] = column_mask[cell % column_count] = 1
        cell = _update_cell(reference, hypothesis, costs, cell)


@kernel
def _update_cell(reference: _WordGraph, hypothesis: _WordGraph, costs: Int64s, cell: int) -> int:
    """Set the cell's cost and return its best predecessor. Ties are broken as in sclite."""
    column_count = len(hypothesis.symbols)
    row, column = cell // column_count, cell % column_count
    row_symbol, column_symbol = reference.symbols[row], hypothesis.symbols[column]
    previous_rows = reference.predecessors[
        reference.predecessor_offsets[row] : reference.predecessor_offsets[row + 1]
    ]
    previous_columns = hypothesis.predecessors[
        hypothesis.predecessor_offsets[column] : hypothesis.predecessor_offsets[column + 1]
    ]
    best_cost, best_cell = _INFINITE_COST, 0
    if (row_symbol == _EMPTY_SYMBOL) == (column_symbol == _EMPTY_SYMBOL):
        step_cost = 0 if row_symbol == column_symbol else _SUBSTITUTION_COST
        for i in range(len(previous_rows)):
            for j in range(len(previous_columns)):
                previous_cell = previous_rows[i] * column_count + previous_columns[j]
                if costs[previous_cell] + step_cost < best_cost:
                    best_cost, best_cell = costs[previous_cell] + step_cost, previous_cell
    step_cost = _EMPTY_COST if column_symbol == _EMPTY_SYMBOL else _GAP_COST
    for j in range(len(previous_columns)):
        previous_cell = row * column_count + previous_columns[j]
        if costs[previous_cell] + step_cost < best_cost:
            best_cost, best_cell = costs[previous_cell] + step_cost, previous_cell
    step_cost = _EMPTY_COST if row_symbol == _EMPTY_SYMBOL else _GAP_COST
    for i in range(len(previous_rows)):
        previous_cell = previous_rows[i] * column_count + column
        if costs[previous_cell] + step_cost < best_cost:
            best_cost, best_cell = costs[previous_cell] + step_cost, previous_cell
    costs[cell] = best_cost
    return best_cell
