"""The inputs of BLEU, chrF and ROUGE, which compare an output with one or more references."""

from collections.abc import Iterator, Mapping, Sequence

from tallygram.errors import TextError
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.metrics.text_inputs import TextPreprocessor, validate_case
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.evaluation.scores import SettingValue
from tallygram.stats.sufficient_statistics import Formula


class ReferenceInputs:
    """Reads, preprocesses and validates the references and the outputs.

    Attributes:
        gold: The first set of references.
    """

    def __init__(self, request: EvaluationRequest, options: MetricOptions) -> None:
        self._sources, self._options = AlignedInputs(request, "text"), options
        self._preprocessor = TextPreprocessor(options, removes_markers_by_default=False)
        reference_sets = _collect_references([self._sources.gold, *self._sources.read_references()])
        self._reference_sets = list(map(self._preprocessor.process, reference_sets))
        self.gold = self._reference_sets[0]
        if not options.is_allowed("empty-references") and not any(map(str.strip, self.gold.values)):
            raise TextError(
                f"{self.gold.source}: every reference is empty. Pass the reference file first, or "
                "use --allow empty-references to get a score of 0."
            )

    def iterate_outputs(self) -> Iterator[tuple[str, Items]]:
        """Yield each system's name and its preprocessed output."""
        for name, items in self._sources.iterate_outputs():
            output = self._preprocessor.process(items)
            validate_case(self.gold, output, self._options)
            yield name, output

    def list_texts(self, output: Items) -> list[Sequence[str]]:
        """Return the lines of `output`, and then those of each set of references."""
        return [items.values for items in (output, *self._reference_sets)]

    def build_measurement(
        self,
        title: str,
        formula: Formula,
        systems: Mapping[str, SystemStatistics],
        settings: Mapping[str, SettingValue],
        unit: str,
        count_names: tuple[str, ...],
    ) -> Measurement:
        """Return the measurement, with the inputs' settings added to the metric's `settings`."""
        all_settings = {
            "format": self._sources.first_format,
            "references": len(self._reference_sets),
            "lowercase": bool(self._options.lowercase),
            **settings,
            **self._options.get_settings("language"),
            **self._preprocessor.settings,
        }
        return Measurement(
            title,
            formula,
            systems,
            self._sources.read_groups(),
            all_settings,
            unit,
            items=self.gold,
            count_names=count_names,
        )


def _collect_references(columns: list[Items]) -> list[Items]:
    """Return complete sets of references, from columns whose cells are strings or lists of them.

    A reference is missing if it is None, or if it is blank and the item has a non-blank one. It is
    replaced by a duplicate of another reference, which does not change the score.
    """
    if all(items.is_text() for items in columns) and (
        len(columns) == 1 or all(all(map(str.strip, items.values)) for items in columns)
    ):
        return columns
    rows = []
    for index, cells in enumerate(zip(*(items.values for items in columns), strict=True)):
        lists = (cell if isinstance(cell, list | tuple) else [cell] for cell in cells)
        row = [line for cell in lists for line in cell if line is not None]
        if not row or not all(isinstance(line, str) for line in row):
            raise columns[0].make_error(
                index, "is not a reference. Expected a string or a list of strings."
            )
        rows.append(list(filter(str.strip, row)) or row)
    return [
        columns[min(reference_index, len(columns) - 1)]._replace(
            values=[row[reference_index % len(row)] for row in rows]
        )
        for reference_index in range(max(map(len, rows)))
    ]
