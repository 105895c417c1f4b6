"""One module per command, listed in `tallygram.cli.parser.COMMANDS`.

Each module defines `add_arguments(parser)` and `run_command(options)`. Anything that imports NumPy
is imported lazily, so that building a parser stays fast.

Options have no defaults here: one that is omitted is None, and `call_with_options` leaves it to the
library function's signature. Only the KenLM and SRILM commands declare defaults: those toolkits'.
"""
