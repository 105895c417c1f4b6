"""Log probabilities, perplexity and next-word prediction under a language model."""
