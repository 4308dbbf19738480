"""From any checkpoint to a checked folder in Tolka's format."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tolka.checkpoint import Checkpoint
from tolka.commands import progress
from tolka.engine import Placement
from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.text import load_tokenizer
from tolka.weights import Encoding, Weight
from tolka_converters.native.folder import read_folder
from tolka_converters.native.layout import WEIGHTS_FILE
from tolka_converters.native.output import check_output, staged_folder
from tolka_converters.native.weights_file import WeightsWriter
from tolka_converters.native.writer import describe, write_model
from tolka_converters.quantization import QUANTIZATIONS, gptq, plan, rounding
from tolka_converters.sizes import check_vocabularies
from tolka_converters.verification.compare import compare
from tolka_converters.verification.report import Report
from tolka_converters.verification.samples import Sample, read_lines, text_samples
from tolka_converters.verification.stages import StagedRun

CALIBRATION_TOKENS = 16384
_FEW_TOKENS = 4096
UNCALIBRATED = (
    "int4 without calibration rounds each weight to its nearest level. That raises the perplexity "
    "of small models by 5 to 25%, and calibration by 1 to 5%. Give --calibration FILE, with "
    "some 80 kB of text like the model's input."
)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    quantization: str | None = None
    force: bool = False
    calibration: PathLike | None = None
    activation_scales: PathLike | None = None
    copy_files: Sequence[str] = ()
    vmap: PathLike | None = None
    verify: bool = True
    encoding: str | None = None
    """Of the calibration text."""

    def __post_init__(self) -> None:
        if self.quantization not in (None, *QUANTIZATIONS):
            raise ValueError(
                f"{self.quantization} is not a valid quantization type. "
                f"Accepted types are: {', '.join(QUANTIZATIONS)}"
            )
        if self.calibration and self.quantization != "int4":
            raise ValueError("Calibration is only for the quantization int4. The others need none.")
        for path in (self.calibration, self.vmap):
            if path and not os.path.exists(path):
                raise ValueError(f"There is no file '{os.fspath(path)}'")


def convert(
    read: Callable[[], Checkpoint], output: PathLike, options: Options, warn: Callable[[str], None]
) -> Report | None:
    destination = Path(output).expanduser().resolve()
    check_output(destination, options.force)
    source = checkpoint = read()
    check_output(destination, options.force, source.files.folder)
    check_vocabularies(source)
    quantization: dict[str, Any] = {"type": plan.saved_type(source, options.quantization)}
    if options.activation_scales:
        from tolka_converters.quantization.smoothing import smoothed

        checkpoint, quantization["smoothed"] = smoothed(source, options.activation_scales), True
    if options.quantization not in (None, "float32"):
        checkpoint = plan.with_outliers(checkpoint)
    encodings = plan.choose_encodings(checkpoint, options.quantization)
    spec, extra_files = describe(checkpoint), _extra_files(source.files, options)
    samples = _calibration(checkpoint, options)
    if "int4" in encodings.values():
        tokens = sum(map(len, samples))
        quantization |= {"method": "gptq", "tokens": tokens} if samples else {"method": "nearest"}
        if not samples:
            warn(UNCALIBRATED)
        elif tokens < _FEW_TOKENS:
            warn(f"The calibration text has only {tokens} tokens. Give {_FEW_TOKENS} or more.")
    with staged_folder(destination, options.force) as folder:
        _write_weights(checkpoint, folder / WEIGHTS_FILE, encodings, samples)
        write_model(checkpoint, folder, spec, quantization, extra_files)
        written = read_folder(ModelFiles(os.fspath(output), folder))
        plan.build(written)
        if not options.verify:
            return None
        report = compare(written, source, Placement(), quick=True)
        if report.problems:
            raise ModelError(
                f"The converted model was not kept: {'; '.join(report.problems)}. Choose a wider "
                f"type, or calibrate int4. --no-verify keeps the result as it is.\n{report}"
            )
        return report


def save_spec(load: Callable[[], Any], output: PathLike, options: Options) -> None:
    """Write what `load` builds from `tolka.specs`, in CTranslate2's format."""
    destination = Path(output).expanduser().resolve()
    check_output(destination, options.force)
    if (spec := load()) is None:
        raise NotImplementedError("This model is not supported: the converter gave no spec for it")
    if options.vmap:
        spec.register_vocabulary_mapping(os.fspath(options.vmap))
    spec.validate()
    spec.optimize(quantization=options.quantization)
    with staged_folder(destination, options.force) as folder:
        spec.save(str(folder))


def _extra_files(files: ModelFiles, options: Options) -> dict[str, tuple[ModelFiles, str]]:
    files.fetch(options.copy_files)
    if missing := [name for name in options.copy_files if not files.has(name)]:
        raise ValueError(f"File {missing[0]} does not exist in model {files.label}")
    extra = {Path(name).name: (files, name) for name in options.copy_files}
    if options.vmap:
        vmap = ModelFiles(os.fspath(options.vmap), contents={"": Path(options.vmap).read_bytes()})
        extra["vmap.txt"] = (vmap, "")
    return extra


def _calibration(checkpoint: Checkpoint, options: Options) -> list[Sample]:
    if not options.calibration:
        return []
    label = checkpoint.files.label
    if checkpoint.spec.audio:
        raise ValueError(f"'{label}' reads sound, so text cannot calibrate it. Choose int8.")
    if checkpoint.saved_type == "int4":
        raise ValueError(f"'{label}' is int4 already. Calibrate its float checkpoint.")
    lines = read_lines(options.calibration, CALIBRATION_TOKENS, options.encoding)
    return text_samples(checkpoint, load_tokenizer(checkpoint), lines, CALIBRATION_TOKENS)


def _write_weights(
    checkpoint: Checkpoint,
    path: Path,
    encodings: Mapping[Weight, Encoding],
    calibration: Sequence[Sample],
) -> None:
    with path.open("wb") as file:
        writer = WeightsWriter(file, dict(checkpoint.weights.items()))
        with progress(len(writer.pending()), "weights") as advance:

            def calibrate(weights: Sequence[Weight], inputs: Sequence[rounding.Floats]) -> None:
                due = [w for w in weights if encodings.get(w) == "int4" and not writer.has(w)]
                if due:
                    feedback = gptq.error_feedback(inputs)
                    for weight in dict.fromkeys(due):
                        writer.add(weight, [gptq.quantize(weight, feedback)])
                        advance(1)

            if calibration:
                exact = Placement(compute_type="float32")
                StagedRun(checkpoint, calibration, exact, calibrate).outputs(logits=False)
            for weight in writer.pending():
                encoding = encodings.get(weight)
                blocks = rounding.encode(weight, encoding) if encoding else rounding.keep(weight)
                writer.add(weight, blocks)
                advance(1)
        writer.finish()
