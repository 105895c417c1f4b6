"""N-gram count files."""
