"""Write the C file in which cffi embeds src/bridge.py. CMake runs this, with the file's name."""

import re
import sys
from pathlib import Path

import cffi

HERE = Path(__file__).parent


def declarations(header: str) -> str:
    """A header as cffi reads it: without directives, or the lines that are for C++."""
    text = (HERE / header).read_text("utf-8")
    return re.sub(r"(?ms)^#ifdef __cplusplus$.*?^#endif$|^#.*?$", "", text)


if __name__ == "__main__":
    builder = cffi.FFI()
    builder.cdef(declarations("include/tolka/tolka.h") + declarations("src/bridge.h"))
    builder.embedding_api("void bridge_run(bridge_call *call);")
    builder.embedding_init_code((HERE / "src/bridge.py").read_text("utf-8"))
    builder.set_source("_libtolka", '#include "internal.h"')
    builder.emit_c_code(sys.argv[1])
