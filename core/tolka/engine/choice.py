"""Choose the backend, compute type and threads, and say why."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from tolka._environment import cache_bytes
from tolka.backend import Backend, Capabilities
from tolka.engine.host import host_memory, usable_cores
from tolka.errors import BackendUnavailableError
from tolka.plugin import Entry, registry
from tolka.program import ops

_log = logging.getLogger("tolka")

HOST = Backend.device
_FALLBACKS = {
    "float32": (),
    "float16": (),
    "bfloat16": (),
    "int16": ("int8_float32", "float16"),
    "int8_float32": ("int16", "float16"),
    "int8_float16": ("int8_float32", "float16", "int16"),
    "int8_bfloat16": ("int8_float32", "bfloat16"),
    "int4": ("int8_float16", "int8_float32", "float16"),
}
_FASTEST_FIRST = ("int8_float16", "int8_float32", "int16", "float16")
COMPUTE_TYPES = ("default", "auto", "float", "int8", *_FALLBACKS)
_DEVICE_SHARE_FOR_CACHES = 0.5
"""The rest is for steps, and for other models and programs."""


@dataclass(frozen=True)
class BackendStatus:
    name: str
    package: str
    backend: Backend | None
    capabilities: Capabilities | None
    problem: str | None
    """Why it cannot be used."""


@dataclass(frozen=True)
class BackendChoice:
    name: str
    backend: Backend
    capabilities: Capabilities
    reason: str


def _load(entry: Entry[Backend]) -> BackendStatus:
    try:
        return BackendStatus(entry.name, entry.package, entry.get(), None, None)
    except Exception as error:
        problem = f"it failed to load ({type(error).__name__}: {error})"
        return BackendStatus(entry.name, entry.package, None, None, problem)


def _probe(status: BackendStatus) -> BackendStatus:
    try:
        return replace(status, capabilities=status.backend.probe() if status.backend else None)
    except BackendUnavailableError as error:
        return replace(status, problem=str(error))


def survey_backends(device: str | None = None) -> list[BackendStatus]:
    """Probe the installed backends, of one device or of all. A bad setting raises."""
    loaded = map(_load, registry().backends.values())
    return [_probe(s) for s in loaded if not device or (s.backend and s.backend.device == device)]


def choose_backend(device: str, name: str | None = None) -> BackendChoice:
    """The backend `name`, or the one that the environment forces, or else the fastest."""
    forced_by = "backend=" if name else "TOLKA_BACKEND"
    name = name or os.environ.get("TOLKA_BACKEND")
    if name and name not in registry().backends:
        installed = ", ".join(registry().backends)
        raise ValueError(f"{forced_by} names the backend '{name}'; installed are: {installed}")
    loaded = [_load(entry) for key, entry in registry().backends.items() if key == (name or key)]
    suited = [s for s in loaded if s.backend is None or device in ("auto", s.backend.device)]
    # Probing an extension loads a large library, so that waits until it is wanted.
    candidates = [_probe(s) for s in suited if name or not (s.backend and s.backend.extends)]
    reason = f"{forced_by} names it" if name else f"it is the fastest usable one for '{device}'"
    usable = [
        BackendChoice(status.name, status.backend, status.capabilities, reason)
        for status in candidates
        if status.backend and status.capabilities
    ]
    problems = "; ".join(f"{s.name}: {s.problem}" for s in candidates if s.problem)
    if not usable:
        other = f"'{name}' is for another device" if name else _no_backend(device)
        raise BackendUnavailableError(f"unsupported device {device}: {problems or other}")
    best = max(usable, key=lambda c: (c.backend.device != HOST, c.backend.priority))
    if name:
        return best
    if problems and best.backend.priority == 0:
        _log.warning("Falling back on the slow backend '%s' (%s)", best.name, problems)
        return best
    for status in suited:
        if status.backend is None:
            _warn_of_skipping(status.name, status.problem)
    extensions = {s.name: s.backend for s in suited if s.backend and s.backend.extends == best.name}
    return _choose_extension(extensions) or best


def _no_backend(device: str) -> str:
    known = {s.backend.device for s in map(_load, registry().backends.values()) if s.backend}
    advice = registry().exports.get(f"devices.{device}")
    remedy = advice.get() if advice else f"choose auto, {', '.join(sorted(known))}"
    return f"no backend for it is installed; {remedy}"


def choose_fallback(op: ops.Op) -> tuple[str, Backend]:
    """The fastest backend of the host that has the op, and its name."""
    loaded = {s.name: s.backend for s in map(_load, registry().backends.values()) if s.backend}
    for name, backend in sorted(loaded.items(), key=lambda item: -item[1].priority):
        with suppress(BackendUnavailableError):
            if backend.device == HOST and not backend.extends and backend.supports(op):
                return name, backend
    raise BackendUnavailableError(f"No installed backend has the op {type(op).__name__}")


def _choose_extension(extensions: Mapping[str, Backend]) -> BackendChoice | None:
    switches = {name: _read_switch(backend.switch) for name, backend in extensions.items()}
    for name, backend in extensions.items():
        if switches[name]:
            try:
                return BackendChoice(name, backend, backend.probe(), f"{backend.switch} sets it")
            except BackendUnavailableError as error:
                problem = f"{backend.switch} asks for the backend '{name}', but {error}"
                raise BackendUnavailableError(problem) from None
    best, best_gain = None, 0.0
    for name, backend in extensions.items():
        try:
            if switches[name] is None and (offer := backend.offer()) and offer.gain > best_gain:
                best = BackendChoice(name, offer.backend, offer.backend.probe(), offer.reason)
                best_gain = offer.gain
        except (BackendUnavailableError, MemoryError) as error:
            _warn_of_skipping(name, str(error))
    return best


def _read_switch(variable: str | None) -> bool | None:
    if not (variable and (setting := os.environ.get(variable))):
        return None
    if setting.lower() not in ("1", "true", "0", "false"):
        raise ValueError(f"{variable} must be 1, true, 0 or false, not {setting!r}")
    return setting.lower() in ("1", "true")


@cache
def _warn_of_skipping(name: str, problem: str) -> None:
    _log.warning("Skipping the backend '%s': %s", name, problem)


def choose_compute_type(
    requested: str | Mapping[str, str], saved: str, choice: BackendChoice
) -> str:
    """Resolve a compute type's name, with CTranslate2's fallbacks."""
    if isinstance(requested, Mapping):
        requested = requested.get(choice.backend.device, "default")
    if requested not in COMPUTE_TYPES:
        raise ValueError(f"Invalid compute type: {requested}. Choose {', '.join(COMPUTE_TYPES)}")
    supported = choice.capabilities.compute_types
    if requested == "int4" and saved != "int4":
        raise ValueError(
            "Requested int4 compute type, but the model's weights are not int4. Make them with "
            "`tolka convert --quantization int4 --calibration FILE`."
        )
    if requested == "auto" and saved != "int4":
        order = [*_FASTEST_FIRST, "float32"]
    elif requested in ("auto", "default"):
        order = [saved, *_FALLBACKS[saved], "float32"]
    elif requested == "int8":
        order = [f"int8_{saved.removeprefix('int8_')}", "int8_float32"]
    else:
        order = ["float32" if requested == "float" else requested]
    for compute_type in order:
        if compute_type in supported:
            return compute_type
    raise ValueError(
        f"Requested {requested} compute type, but the target device or backend do not support "
        f"efficient {requested} computation. '{choice.name}' has: {', '.join(sorted(supported))}"
    )


def check_device_index(choice: BackendChoice, index: int) -> None:
    device, last = choice.backend.device.upper(), choice.capabilities.device_count - 1
    if not 0 <= index <= last:
        raise ValueError(f"Invalid {device} device index: {index}. It must be from 0 to {last}.")


def choose_backend_and_type(
    device: str,
    name: str | None,
    device_indices: Sequence[int],
    requested: str | Mapping[str, str],
    saved: str,
) -> tuple[BackendChoice, str]:
    """As `choose_backend` and `choose_compute_type`, once the devices have proved to be right."""
    choice = choose_backend(device, name)
    for index in device_indices:
        check_device_index(choice, index)
    compute_type = choose_compute_type(requested, saved, choice)
    try:
        for index in dict.fromkeys(device_indices):
            choice.backend.verify(compute_type, index)
    except BackendUnavailableError as error:
        is_forced = device != "auto" or name or os.environ.get("TOLKA_BACKEND")
        if is_forced or choice.backend.device == HOST or any(device_indices):
            raise
        _warn_of_skipping(choice.name, str(error))
        return choose_backend_and_type(HOST, None, device_indices, requested, saved)
    return choice, compute_type


def choose_threads(intra_threads: int, workers: int) -> tuple[int, str]:
    """Threads for each worker, and the reason."""
    if intra_threads:
        return intra_threads, "intra_threads sets it"
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return int(setting), "OMP_NUM_THREADS sets it"
    cores = usable_cores()
    return max(1, cores // workers), f"{cores} usable cores, {workers} worker(s)"


def _host_cache_bytes() -> int:
    """The bound on key-value caches in the host: `TOLKA_KV_CACHE_MB`, or half of the memory."""
    return cache_bytes("TOLKA_KV_CACHE_MB", host_memory() // 2, can_be_off=False)


def choose_cache_bounds(
    backend: Backend, device_indices: Sequence[int], inter_threads: int
) -> list[int]:
    """For each replica, the bound on one worker's caches. Call it with the weights loaded."""
    replicas, bounds = Counter(device_indices), {}
    for index, count in replicas.items():
        if (free := backend.free_memory(index)) is None:
            bounds[index] = _host_cache_bytes() // len(device_indices)
        else:
            default = int(free * _DEVICE_SHARE_FOR_CACHES)
            bounds[index] = cache_bytes("TOLKA_KV_CACHE_MB", default, can_be_off=False) // count
    return [bounds[index] // inter_threads for index in device_indices]
