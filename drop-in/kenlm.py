"""`tallygram.kenlm`, under the name that KenLM's clients import."""

from tallygram.kenlm import *  # noqa: F403
from tallygram.kenlm import __all__ as __all__
