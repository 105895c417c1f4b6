"""Readers and writers of model files (ARPA, native, KenLM) and n-gram count files."""
