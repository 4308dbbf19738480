"""Decide which of a GPU's fast paths to trust, once for each build, device, driver and type.

The cases run in a process of their own: a faulty kernel may hang, or ruin its process's context
for good, and then the plain kernels could not be tried.
"""

from __future__ import annotations

import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import xxhash

from tolka import __version__
from tolka.cache_folder import cache_folder
from tolka.errors import BackendUnavailableError
from tolka_backend_kit.abi import file_facts
from tolka_backend_kit.gpu_library import GpuLibrary

_log = logging.getLogger("tolka")
_lock = threading.Lock()
_known: WeakKeyDictionary[GpuLibrary, dict[tuple[int, str, int], tuple[Verdict, Path]]]
_known = WeakKeyDictionary()
_PATIENCE_SECONDS = 300
_CASE_SECONDS = 60
"""A case takes a second or so, unless the driver must first compile kernels for a newer device."""
_MARK = "tolka-self-check "


@dataclass
class Outcome:
    """Of running some cases with some paths allowed, up to the first fault."""

    taken: int = 0
    case: str | None = None
    fault: str | None = None


@dataclass
class Verdict:
    paths: int = 0
    """Those that gave right results."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why each of the others is off."""
    refusal: str | None = None
    """What the plain kernels got wrong."""


Attempt = Callable[[int, Sequence[str]], Outcome]
"""Takes the allowed paths, and the cases' names or none for all."""


def judge(attempt: Attempt, paths: dict[str, int], available: int) -> Verdict:
    """Switch off what fails until everything passes. A path that no case took stays off too."""
    verdict, allowed = Verdict(), available
    while (outcome := attempt(allowed, ())).fault:
        again = partial(_fault, attempt, [outcome.case] if outcome.case else [])
        if refusal := (again(0) if allowed else outcome.fault):
            return Verdict(refusal=refusal)
        suspects = {name: bit for name, bit in paths.items() if bit & allowed & outcome.taken}
        cleared, faults = 0, {}
        for name, bit in suspects.items():
            if fault := again(cleared | bit):
                faults[name] = fault
            else:
                cleared |= bit
        # A fault that does not come back is a race, in any of them.
        faults = faults or dict.fromkeys(suspects, outcome.fault)
        if not faults:
            return Verdict(refusal=outcome.fault)
        verdict.faults |= faults
        allowed &= ~sum(paths[name] for name in faults)
    verdict.paths = outcome.taken & allowed
    return verdict


def _fault(attempt: Attempt, cases: Sequence[str], allowed: int) -> str | None:
    return attempt(allowed, cases).fault


def _attempt(
    gpu: GpuLibrary, index: int, compute_type: str, allowed: int, cases: Sequence[str]
) -> Outcome:
    request: list[Any] = [str(gpu.path), gpu.blas_file, index, compute_type, allowed, list(cases)]
    if outcome := _attempt_apart(request, allowed):
        return outcome
    # An embedding program may have no interpreter to start, and a device may admit one process.
    from tolka_backend_kit.device_check import run_cases

    return run_cases(*request)


def _attempt_apart(request: Sequence[object], allowed: int) -> Outcome | None:
    """None if the process did not get as far as the device."""
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("python"):
        return None
    command = [sys.executable, "-P", "-m", "tolka_backend_kit.device_check", json.dumps(request)]
    settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | settings,
            timeout=_PATIENCE_SECONDS,
        )
        if -done.returncode in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            raise BackendUnavailableError("its self-check was stopped from outside; try again")
        output, end = done.stdout, f"ended its process with status {done.returncode}"
        if -done.returncode == signal.SIGALRM:
            end = f"did not end in {_CASE_SECONDS} seconds"
    except subprocess.TimeoutExpired as late:
        output, end = late.stdout or b"", f"did not end in {_PATIENCE_SECONDS} seconds"
    except OSError:
        return None
    # Drivers may print too.
    reports = re.findall(f"{_MARK}(.*)", output.decode(errors="replace"))
    last = json.loads(reports[-1]) if reports else {}
    if not last or "unavailable" in last:
        return None
    if "no_memory" in last:
        raise MemoryError(f"The GPU has no room for its self-check: {last['no_memory']}")
    if "starting" in last:
        return Outcome(allowed, last["starting"], f"the case {last['starting']} {end}")
    return Outcome(**last)


def report(**facts: object) -> None:
    """From the checking process to its parent."""
    print(_MARK + json.dumps(facts), flush=True)


def report_start(case: str) -> None:
    """Also sets an alarm, whose default action ends the process even while it waits in a driver."""
    report(starting=case)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_CASE_SECONDS)


def _recall(file: Path) -> Verdict | None:
    with suppress(OSError, ValueError, TypeError):
        verdict = Verdict(**json.loads(file.read_bytes()))
        if isinstance(verdict.paths, int) and isinstance(verdict.faults, dict):
            return verdict
    return None


def _decide(gpu: GpuLibrary, index: int, compute_type: str, off: int) -> tuple[Verdict, Path]:
    device = gpu.describe(index)
    paths = device.paths & ~off
    build = __version__, gpu.library.fingerprint, gpu.blas_file and file_facts(Path(gpu.blas_file))
    facts = index, device.name, device.architecture, device.driver_version, paths
    key = repr((build, facts, _driver_release(), compute_type))
    file = cache_folder() / f"{xxhash.xxh3_128_hexdigest(os.fsencode(key))}.checked"
    if not (verdict := _recall(file)):
        _log.info("Checking %s in %s against the CPU, once", device.name, compute_type)
        verdict = judge(partial(_attempt, gpu, index, compute_type), gpu.paths, paths)
        with suppress(OSError):  # Then every process checks for itself.
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(asdict(verdict)))
    for name, fault in verdict.faults.items():
        _log.warning(
            "The fast path '%s' is off on GPU %d (%s) in %s, since it failed its self-check: %s. "
            "Slower kernels do its work. Delete %s to check again.",
            *(name, index, device.name, compute_type, fault, file),
        )
    return verdict, file


def _driver_release() -> list[str]:
    """A device reports only the version of the driver's interface, which many releases share."""
    files = (Path("/sys/module", name, "version") for name in ("nvidia", "amdgpu"))
    return [file.read_text() for file in files if os.access(file, os.R_OK)]


def _switched_off(gpu: GpuLibrary) -> int:
    names = set(re.findall(r"[^\s,]+", setting := os.environ.get("TOLKA_GPU_PATHS_OFF", "")))
    if not names <= gpu.paths.keys():
        choices = ", ".join(gpu.paths)
        raise ValueError(f"TOLKA_GPU_PATHS_OFF must list some of {choices}, not {setting!r}")
    # Its faults would be races, which neither the emulator nor the cases here can rule out.
    if os.environ.get("TOLKA_GPU_OVERLAP", "").lower() not in ("1", "true"):
        names |= {"overlap"} & gpu.paths.keys()
    return sum(gpu.paths[name] for name in names)


def trusted_paths(gpu: GpuLibrary, index: int, compute_type: str) -> int:
    """Raise `BackendUnavailableError` if even the plain kernels are wrong."""
    off = _switched_off(gpu)
    if os.environ.get("TOLKA_GPU_SELF_CHECK", "").lower() in ("0", "false"):
        return gpu.describe(index).paths & ~off
    with _lock:
        known, key = _known.setdefault(gpu, {}), (index, compute_type, off)
        if key not in known:
            known[key] = _decide(gpu, *key)
        verdict, file = known[key]
    if verdict.refusal:
        raise BackendUnavailableError(
            f"GPU {index} failed its self-check in {compute_type}, even with every fast path off: "
            f"{verdict.refusal}. Use device='cpu' or another compute type. "
            f"Delete {file} to check again."
        )
    return verdict.paths
