"""The interface between the back-off rule and one trie level, implemented for `Level`.

A node is an n-gram's index in its level. The compact layout registers its own implementations.
"""

from typing import Protocol

from tallygram.kernels.arrays import Uint32s
from tallygram.kernels.kernel import inlined, overloaded
from tallygram.kernels.primitives import prefetch
from tallygram.lm.model.search import find_children
from tallygram.lm.model.trie import Level


class TrieLevel(Protocol):
    """A named tuple that registers an implementation for each function declared here."""


@overloaded
def find_child_nodes(level: TrieLevel, keys: Uint32s, nodes: Uint32s) -> None:
    """Replace each of at most `BATCH_SIZE` `nodes` by its child with `keys[i]`, or `MISSING`.

    `keys` initially holds word ids, and the same array is passed for each level in turn. An
    implementation may overwrite it with the keys of the next level, as the compact layout does.
    """
    raise NotImplementedError


@overloaded
def has_children(level: TrieLevel, history: int) -> bool:
    """Return whether this level extends `history`, a node of the previous level."""
    raise NotImplementedError


@overloaded
def get_log10_prob(level: TrieLevel, node: int) -> float:
    raise NotImplementedError


@overloaded
def get_log10_backoff(level: TrieLevel, node: int) -> float:
    raise NotImplementedError


@overloaded
def prefetch_prob(level: TrieLevel, node: int) -> None:
    raise NotImplementedError


@overloaded
def prefetch_backoff(level: TrieLevel, node: int) -> None:
    raise NotImplementedError


find_child_nodes.register(Level)(find_children)


@has_children.register(Level)
@inlined
def _has_children(level: Level, history: int) -> bool:
    return bool(level.child_offsets[history] != level.child_offsets[history + 1])


@get_log10_prob.register(Level)
@inlined
def _get_log10_prob(level: Level, node: int) -> float:
    return float(level.log10_probs[node])


@get_log10_backoff.register(Level)
@inlined
def _get_log10_backoff(level: Level, node: int) -> float:
    return float(level.log10_backoffs[node])


@prefetch_prob.register(Level)
@inlined
def _prefetch_prob(level: Level, node: int) -> None:
    prefetch(level.log10_probs, node)


@prefetch_backoff.register(Level)
@inlined
def _prefetch_backoff(level: Level, node: int) -> None:
    prefetch(level.log10_backoffs, node)
