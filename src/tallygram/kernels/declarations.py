"""Base classes of the `@kernel` and `@overloaded` decorators, which the compiler depends on."""

from collections.abc import Callable
from typing import Any, ClassVar


class KernelDeclaration:
    """A Python function to compile, whose annotations are its signature."""

    is_inlined: ClassVar[bool] = False

    def __init__(self, function: Callable[..., Any], protocol_class: type | None = None) -> None:
        self.function = function
        # The concrete class to compile for, if the first parameter is annotated with a protocol.
        self.protocol_class = protocol_class

    def get_signature(self) -> tuple[list[Any], Any]:
        """Return the annotations of the parameters, and that of the result."""
        annotations = dict(self.function.__annotations__)
        result_annotation = annotations.pop("return")
        first_annotation, *other_annotations = annotations.values()
        return [self.protocol_class or first_annotation, *other_annotations], result_annotation


class OverloadDeclaration:
    """A function with one kernel implementation for each class of its first argument."""

    instances: ClassVar[list[OverloadDeclaration]] = []

    def __init__(self) -> None:
        self.bodies: dict[type, Any] = {}  # Each is a callable `KernelDeclaration`.
        self.instances.append(self)
