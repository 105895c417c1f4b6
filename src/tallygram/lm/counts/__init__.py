"""Counting the n-grams of a sequence of word ids into a trie."""
