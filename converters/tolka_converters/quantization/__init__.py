"""From float weights to smaller ones, and from other quantizers' layouts to Tolka's."""

SAVED_TYPES = (
    "float32",
    "float16",
    "bfloat16",
    "int16",
    "int8_float32",
    "int8_float16",
    "int8_bfloat16",
    "int4",
)
QUANTIZATIONS = (*SAVED_TYPES, "int8")
