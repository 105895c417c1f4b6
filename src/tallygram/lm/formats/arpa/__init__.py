"""The ARPA text format."""
