"""The converter classes, with CTranslate2's arguments."""

from __future__ import annotations

import argparse
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tolka.checkpoint import Checkpoint
from tolka.engine import read_checkpoint
from tolka.files import locate
from tolka_converters.huggingface.download import MODEL_FILES
from tolka_converters.huggingface.reader import HuggingFaceReader
from tolka_converters.quantization import QUANTIZATIONS

if TYPE_CHECKING:
    from tolka_converters.conversion import Options

_log = logging.getLogger("tolka")


class Converter(ABC):
    """Writes what `read` gives in Tolka's format."""

    @abstractmethod
    def read(self) -> Checkpoint:
        """The source, with its weights still in their files."""

    @classmethod
    def from_flags(cls, source: Any, /, **flags: Any) -> Converter:
        """What `tolka convert` calls. The flags are by default the constructor's arguments."""
        return cls(source, **flags)  # type: ignore[call-arg]

    def _adjust(self, options: Options) -> Options:
        """Add the options of a conversion that this converter's constructor took."""
        return options

    def convert(
        self,
        output_dir: str | os.PathLike[str],
        vmap: str | os.PathLike[str] | None = None,
        quantization: str | None = None,
        force: bool = False,
        *,
        calibration: str | os.PathLike[str] | None = None,
        verify: bool = True,
    ) -> str:
        """Write the folder `output_dir`, and return its name.

        `calibration` is a text file for int4. With `verify`, a result that strays from the source
        is an error. `force` replaces an earlier model, once the new one is complete.
        """
        from tolka_converters.conversion import Options, convert

        options = Options(quantization, force, calibration, vmap=vmap, verify=verify)
        if report := convert(self.read, output_dir, self._adjust(options), _log.warning):
            _log.info("%s", report)
        return os.fspath(output_dir)

    @staticmethod
    def declare_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        """Add the flags that `convert_from_args` reads."""
        parser.add_argument("--output_dir", required=True, help="The folder to write.")
        parser.add_argument("--vocab_mapping", help="A vocabulary map to keep with the model.")
        parser.add_argument("--quantization", choices=QUANTIZATIONS, help="The weights' type.")
        parser.add_argument("--calibration", help="A text file to calibrate int4 on.")
        parser.add_argument("--force", action="store_true", help="Replace an earlier model.")
        return parser

    def convert_from_args(self, args: argparse.Namespace) -> str:
        calibration = getattr(args, "calibration", None)
        return self.convert(
            args.output_dir,
            args.vocab_mapping,
            args.quantization,
            args.force,
            calibration=calibration,
        )


class TransformersConverter(Converter):
    """Converts a Hugging Face folder or `owner/name`, or any other model that Tolka reads.

    Weights are always streamed, which is all that `low_cpu_mem_usage` asks for. A repository's
    code is never needed or run, so the permission that `trust_remote_code` gives goes unused.
    """

    def __init__(
        self,
        model_name_or_path: str | os.PathLike[str],
        activation_scales: str | os.PathLike[str] | None = None,
        copy_files: Sequence[str] | None = None,
        load_as_float16: bool = False,
        revision: str | None = None,
        low_cpu_mem_usage: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        self._model = model_name_or_path
        self._activation_scales = activation_scales
        self._copy_files = [copy_files] if isinstance(copy_files, str) else list(copy_files or ())
        self._as_float16 = load_as_float16
        self._revision = revision

    def read(self) -> Checkpoint:
        if hooks := [name for name in ("load_model", "load_tokenizer") if hasattr(self, name)]:
            raise ValueError(
                f"{type(self).__name__} defines {hooks[0]}, but Tolka reads models without "
                "Transformers. Save the changed model with save_pretrained, and convert that."
            )
        if self._revision is None:
            return read_checkpoint(self._model)
        return HuggingFaceReader().read(locate(self._model, MODEL_FILES, revision=self._revision))

    def _adjust(self, options: Options) -> Options:
        quantization = options.quantization
        if self._as_float16 and quantization in (None, "int8"):
            quantization = "int8_float16" if quantization else "float16"
        return replace(
            options,
            quantization=quantization,
            activation_scales=self._activation_scales,
            copy_files=self._copy_files,
        )

    def get_model_file(self, filename: str) -> str:
        """The path of one of the source's files, which is downloaded if need be."""
        files = self.read().files
        files.fetch([filename])
        if not (files.folder and files.has(filename)):
            raise ValueError(f"File {filename} does not exist in model {files.label}")
        return str(files.folder / filename)
