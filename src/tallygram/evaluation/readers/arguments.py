"""Classification of the arguments of `evaluate` as paths, items, tables or named systems."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sized
from typing import Any

from tallygram.errors import OptionError
from tallygram.evaluation.readers.column_roles import get_role
from tallygram.evaluation.readers.request import ItemSource, is_path
from tallygram.files.frames import convert_to_table, get_column_keys


def resolve_sources(
    metric: str, needs_gold: bool, gold: ItemSource, systems: ItemSource, has_column_options: bool
) -> tuple[ItemSource, dict[str, ItemSource], str]:
    """Return the gold standard, the systems by name, and the name for a system in the gold table.

    If `has_column_options`, an option names a column, so a mapping is read as a table.
    """
    if not needs_gold:
        if gold is not None and systems is not None:
            raise OptionError(f"{metric} takes no gold standard. Pass only the systems.")
        gold, systems = None, gold if systems is None else systems
    if (gold if needs_gold else systems) is None:
        raise OptionError(
            f"{metric} needs {'a gold standard' if needs_gold else 'a system'}, got None."
        )
    gold_path = os.fspath(gold) if is_path(gold) else "system"
    if is_path(systems) or _is_path_list(systems):
        paths = [systems] if is_path(systems) else systems
        *names, gold_file_system_name = _make_system_names([*map(os.fspath, paths), gold_path])
        return gold, dict(zip(names, paths, strict=True)), gold_file_system_name
    if systems is None:
        if _has_columns(gold):
            gold = convert_to_table(gold, "the gold standard")
        return gold, {}, _make_system_names([gold_path])[0]
    if _has_columns(systems) and (
        (has_column_options and not is_path(gold) and get_column_keys(gold) is None)
        or "id" in (get_role(str(key)) for key in systems)
    ):
        systems = convert_to_table(systems, "system")
    if isinstance(systems, Mapping) and not _maps_ids_to_items(systems, gold):
        named_systems = {str(name): source for name, source in systems.items()}
    else:
        named_systems = {"system": systems}
    if not named_systems:
        raise OptionError(
            "There is no system to evaluate. Pass its output after the gold standard."
        )
    return gold, named_systems, _make_system_names([*named_systems, gold_path])[-1]


def split_reference_sets(gold: ItemSource, systems: Mapping[str, ItemSource]) -> list[ItemSource]:
    """Return the sets of references in `gold`.

    A nested list holds either one list per reference set, as in sacrebleu, or one list per item.
    The lengths of the systems decide which.
    """
    if _is_path_list(gold):
        return list(gold)
    if not (type(gold) in (list, tuple) and gold and isinstance(gold[0], list | tuple)):
        return [gold]
    lengths = {len(texts) if isinstance(texts, list | tuple) else 0 for texts in gold}
    output_lengths = {
        len(items) for items in systems.values() if isinstance(items, Sized) and not is_path(items)
    }
    if len(lengths) > 1 or lengths != output_lengths:
        return [gold]
    if lengths == {len(gold)} != {1}:
        raise OptionError(
            f"gold has {len(gold)} lists of {len(gold)} texts, so each list could be either a "
            "reference set or an item. Pass one set as gold, and the others as references=[...]."
        )
    return list(gold)


def _has_columns(source: ItemSource) -> bool:
    """Return whether `source` is a mapping whose values could be the columns of a table."""
    return isinstance(source, Mapping) and all(
        isinstance(cells, Sized) and not isinstance(cells, str | Mapping)
        for cells in source.values()
    )


def _maps_ids_to_items(systems: Mapping[Any, Any], gold: ItemSource) -> bool:
    """Return whether `systems` maps ids to one system's items, and not names to systems."""
    has_ids = hasattr(gold, "keys") and not hasattr(gold, "columns")
    if has_ids and 2 * sum(key in gold for key in systems) > len(gold):
        return True
    values = list(systems.values())
    if not values or not all(isinstance(value, str | int | float) for value in values):
        return False
    texts = [value for value in values if isinstance(value, str)]
    are_file_names = all(re.fullmatch(r"-|\S*(/\S*|\.[a-z]\w*)", text) for text in texts)
    return not texts or not (
        are_file_names or all(map(os.path.exists if gold is None else os.path.isfile, texts))
    )


def _is_path_list(value: Any) -> bool:
    if not (isinstance(value, list | tuple) and value):
        return False
    if all(isinstance(item, str) and os.path.isfile(item) for item in value):
        raise OptionError(
            f"A list of strings is a list of items, but each of these ({value[0]!r}, ...) names a "
            "file. To read the files, pass pathlib.Path objects."
        )
    return all(isinstance(item, os.PathLike) for item in value)


def _make_system_names(paths: list[str]) -> list[str]:
    """Return unique names: each file's base name, else its path, else its path and a number."""
    base_counts = Counter(map(os.path.basename, set(paths)))
    names, name_counts = [], Counter[str]()
    for path in paths:
        name = os.path.basename(path) if base_counts[os.path.basename(path)] == 1 else path
        name = "stdin" if name == "-" else name
        name_counts[name] += 1
        names.append(name if name_counts[name] == 1 else f"{name} ({name_counts[name]})")
    return names
