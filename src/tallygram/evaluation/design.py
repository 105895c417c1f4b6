"""The sampling design of an evaluation: how its items are divided into groups and tasks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.metrics.measurement import Measurement
from tallygram.evaluation.readers.groups import encode_groups
from tallygram.evaluation.readers.items import Items, format_cells, take_cells
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import validate_choice

type TaskAverage = Literal["macro", "micro"]


class Partition(NamedTuple):
    """A division of the items into named subsets. Item i is in the subset `indices[i]`."""

    indices: Array
    names: Sequence[str]

    @classmethod
    def from_labels(cls, labels: Items, allows_similar_names: bool) -> Partition:
        """Create a subset for each distinct label, in order of first appearance."""
        indices = encode_groups(labels, allows_similar_names)
        first_indices = np.unique(indices, return_index=True)[1]
        return cls(indices, format_cells(take_cells(labels.values, first_indices)))

    def sort_subsets(self) -> Partition:
        """Return the same partition with its subsets ordered by name."""
        order = np.argsort(np.array(self.names, object))
        return Partition(order.argsort()[self.indices], [self.names[index] for index in order])

    def select_items(self, item_mask: Array) -> Partition:
        """Return the partition of the selected items. Subsets that become empty are kept."""
        return self._replace(indices=self.indices[item_mask])

    def sort_items(self) -> tuple[Array, Array]:
        """Return the item indices ordered by subset, and each subset's start in that order.

        The starts have shape (subsets + 1,), and end with the number of items.
        """
        order = self.indices.argsort(kind="stable")
        return order, self.indices[order].searchsorted(np.arange(len(self.names) + 1))

    def iterate_subsets(self) -> Iterator[tuple[str, Array]]:
        """Yield the name and the ascending item indices of each subset."""
        order, starts = self.sort_items()
        for name, (start, stop) in zip(self.names, pairwise(starts), strict=True):
            yield name, order[start:stop]


class SamplingDesign(NamedTuple):
    """The clusters (`groups`) and strata (`tasks`) of the items.

    Groups are sampled independently. Tasks are fixed, and items are sampled within each.
    """

    groups: Partition | None = None
    tasks: Partition | None = None
    task_average: TaskAverage | None = None  # None if there are no tasks.
    # If set, a macro average is the mean over these categories of the mean over their tasks.
    task_categories: Partition | None = None

    @property
    def is_macro_average(self) -> bool:
        """Whether the score is an unweighted mean over two or more tasks."""
        return self.task_average == "macro" and self.tasks is not None and len(self.tasks.names) > 1


def build_design(
    measurement: Measurement, task_average: str | None, allows_similar_names: bool
) -> SamplingDesign:
    """Encode the measurement's groups and tasks. `task_average` defaults to `macro`."""
    groups, tasks, categories = (
        None if labels is None else Partition.from_labels(labels, allows_similar_names)
        for labels in (measurement.groups, measurement.tasks, measurement.task_categories)
    )
    if tasks is not None:
        averages: tuple[TaskAverage, ...] = ("macro", "micro")
        average = validate_choice("average", task_average or "macro", averages)
        if groups and categories and average == "macro":
            raise OptionError("groups cannot be combined with task_categories. Omit one of them.")
        return SamplingDesign(groups, tasks.sort_subsets(), average, categories)
    if task_average is not None:
        raise OptionError(
            "average is for precision, recall, f1 and spans, or for tasks, but this "
            f"{measurement.title} has no tasks. Set --tasks, or omit it."
        )
    return SamplingDesign(groups)
