"""Fuzz the parsers of model files with atheris: `python tests/fuzz/run.py [--seconds N] [NAME...]`.

Each NAME picks the targets that contain it. The first input of each kind of fault is saved in
`--findings`, and `--replay FILE` runs one again. libFuzzer itself stops at a crash or a hang.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))
with atheris.instrument_imports(
    include=["tolka_converters", "tolka_speech._silero"], enable_loader_override=False
):
    import pkgutil

    import tolka_converters

    for module in pkgutil.walk_packages(tolka_converters.__path__, "tolka_converters."):
        __import__(module.name)
    __import__("tolka_speech._silero")

from fuzz.targets import AWKWARD, TARGETS, runs_or_is_refused


def run_input(data):
    """The first byte picks the target."""
    runs_or_is_refused(TARGETS[data[0]].files(data[1:]))


def fuzz(targets, seconds, findings, corpus):
    chosen = [TARGETS.index(target) for target in targets]
    for index in chosen:
        Path(corpus, str(index)).write_bytes(bytes([index]) + TARGETS[index].seed)
    seen, deadline, runs = set(), time.process_time() + seconds, 0

    def mutate(data, most, seed):
        index = data[0] if data and data[0] in chosen else chosen[seed % len(chosen)]
        target = TARGETS[index]
        if target.places and seed % 4 == 0:
            place, value = divmod(seed // 4 % (len(target.places) * len(AWKWARD)), len(AWKWARD))
            content = target.with_value(target.places[place], AWKWARD[value])
        else:
            content = atheris.Mutate(data[1:] or target.seed, most - 1)
        return (bytes([index]) + content)[:most]

    def test(data):
        nonlocal runs
        runs += 1
        try:
            if data and data[0] in chosen:
                run_input(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (
                kind := f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            ) not in seen:
                seen.add(kind)
                findings.mkdir(parents=True, exist_ok=True)
                (findings / kind).write_bytes(data)
                print(f"FAULT in {TARGETS[data[0]]}: {kind}: {str(error)[:200]}", flush=True)
        if time.process_time() > deadline:
            print(f"{runs} inputs, {len(seen)} kinds of fault", flush=True)
            os._exit(bool(seen))

    longest = max(len(target.seed) for target in targets) + 4096
    flags = [f"-max_len={longest}", "-timeout=30", f"-artifact_prefix={findings}-", "-verbosity=0"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], test, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seconds", type=float, default=20, help="of CPU time for each target")
    parser.add_argument("--findings", type=Path, default=Path(tempfile.gettempdir(), "tolka-fuzz"))
    parser.add_argument("--replay", type=Path)
    options = parser.parse_args()
    logging.getLogger("tolka").setLevel(logging.ERROR)
    if options.replay:
        return run_input(options.replay.read_bytes())
    targets = [t for t in TARGETS if any(name in str(t) for name in options.names or [""])]
    if not targets:
        parser.error(f"the targets are {', '.join(map(str, TARGETS))}")
    (corpus := options.findings / "corpus").mkdir(parents=True, exist_ok=True)
    return fuzz(targets, options.seconds * len(targets), options.findings, corpus)


if __name__ == "__main__":
    main()
