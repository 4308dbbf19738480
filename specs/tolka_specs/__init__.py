"""One YAML file per family, named after its Hugging Face `model_type`.

A file whose name starts with an underscore is only there for others to extend.
"""

from pathlib import Path

__all__ = ["FOLDER"]

FOLDER = Path(__file__).parent
