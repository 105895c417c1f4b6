"""KenLM's probing and trie layouts."""
