"""CTC beam search with a language model, and rescoring of n-best lists."""
