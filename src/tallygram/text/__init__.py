"""Text input: reading sentences from files and iterables, and converting them to word ids."""
