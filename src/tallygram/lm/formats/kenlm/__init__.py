"""KenLM's binary formats."""
