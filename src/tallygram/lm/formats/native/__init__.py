"""The native binary format."""
