"""The sentences that report an evaluation's inputs, settings and notes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tallygram.errors import format_quantity
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.evaluation.scores import SettingValue, SystemScore

_MAX_LISTED_INPUTS = 6  # With more inputs, those of one format share a sentence.
_MAX_LISTED_NOTES = 6
_MAX_LISTED_SETTING_VALUES = 8
_SETTINGS_STATED_ELSEWHERE = ("format", "interval", "per_group", "confusions", "task_categories")


def describe_inputs(inputs: Sequence[EvaluationInputSummary]) -> list[str]:
    """Return a sentence for each input or, if there are many, for each format."""
    if len(inputs) > _MAX_LISTED_INPUTS:
        inputs_by_format: dict[str, list[EvaluationInputSummary]] = {}
        for summary in inputs:
            inputs_by_format.setdefault(summary.format, []).append(summary)
        inputs = list(map(_merge_summaries, inputs_by_format.values()))
    return [summary.describe() for summary in inputs]


def list_notes(systems: Iterable[SystemScore]) -> list[str]:
    """Return the first few distinct notes of `systems`, and a count of any others."""
    notes = list(dict.fromkeys(system.note for system in systems if system.note))
    if (omitted_count := len(notes) - _MAX_LISTED_NOTES) <= 0:
        return notes
    omitted_notes = format_quantity(omitted_count, "further note")
    return [*notes[:_MAX_LISTED_NOTES], f"The systems have {omitted_notes}, which --json shows."]


def format_settings(settings: Mapping[str, SettingValue]) -> list[str]:
    """Return a phrase for each enabled setting that no other sentence of the report states."""
    phrases = []
    for key, value in settings.items():
        if key in _SETTINGS_STATED_ELSEWHERE or value in (False, None):
            continue
        name = key.replace("_", " ")
        text = _format_collection(value) if isinstance(value, list | dict) else value
        phrases.append(name if value is True else f"{name} {text}")
    return phrases


def join_distinct(names: Iterable[str]) -> str:
    """Join the distinct `names` with "and", in order of first appearance."""
    return " and ".join(dict.fromkeys(names))


def _format_collection(values: list[str] | dict[str, str]) -> str:
    """Return the first few elements of a list or pairs of a mapping, and the number of others."""
    if isinstance(values, dict):
        texts = [f"{key!r} → {value!r}" for key, value in values.items()]
    else:
        texts = list(map(repr, values))
    omitted_count = len(texts) - _MAX_LISTED_SETTING_VALUES
    listed_text = ", ".join(texts[:_MAX_LISTED_SETTING_VALUES]) or "none"
    return f"{listed_text} and {omitted_count:,} more" if omitted_count > 0 else listed_text


def _merge_summaries(summaries: Sequence[EvaluationInputSummary]) -> EvaluationInputSummary:
    """Return one summary with the total row counts and all column names of `summaries`."""
    first_summary, *other_summaries = summaries
    if not other_summaries:
        return first_summary
    columns: dict[str, list[str]] = {}
    skipped_rows: Counter[str] = Counter()
    for summary in summaries:
        skipped_rows.update(summary.skipped_rows)
        for role, names in summary.columns.items():
            columns[role] = list(dict.fromkeys([*columns.get(role, ()), *names]))
    unused_columns = (name for summary in summaries for name in summary.unused_columns)
    return replace(
        first_summary,
        source=f"{first_summary.source} and {format_quantity(len(other_summaries), 'other input')}",
        rows=sum(summary.rows for summary in summaries),
        columns=columns,
        unused_columns=list(dict.fromkeys(unused_columns)),
        skipped_rows=skipped_rows,
    )
