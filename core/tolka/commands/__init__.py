"""Parts for subcommands of `tolka`, which plugins add through the hook `tolka_commands`.

A command just raises: `tolka` turns an exception into one message and a non-zero status.
"""

from tolka.commands._input import LineReader, argument_text
from tolka.commands._options import input_options, model_options, output_options
from tolka.commands._output import open_output
from tolka.commands._pipeline import map_lines, progress, stream_lines

__all__ = [
    "LineReader",
    "argument_text",
    "input_options",
    "map_lines",
    "model_options",
    "open_output",
    "output_options",
    "progress",
    "stream_lines",
]
