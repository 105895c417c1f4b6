"""The command line: parse arguments, call the library, print results. Only this package exits."""
