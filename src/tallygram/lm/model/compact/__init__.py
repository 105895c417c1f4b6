"""The bit-packed trie layout."""
