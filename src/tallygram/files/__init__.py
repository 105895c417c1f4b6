"""File access: decompression, atomic writes, row formats, digests and progress reporting."""
