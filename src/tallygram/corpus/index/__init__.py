"""A suffix array over token ids, which finds n-grams of any length in a corpus."""
