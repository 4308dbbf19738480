"""Map a function over a stream of batches on a cluster, in order, for `tolka translate --ray`."""

from __future__ import annotations

import logging
import signal
import socket
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any
from urllib.parse import urlsplit

import ray

from tolka_ray._placement import place
from tolka_ray._pool import Arguments, Pool

_CONNECT_SECONDS = 10


def map_on_cluster(
    address: str,
    workers: int | None,
    build: Callable[..., Callable[..., Any]],
    model_options: Mapping[str, Any],
    batches: Iterable[Arguments],
) -> Generator[Any, None, None]:
    """`function(*batch)` for each batch, where each worker's function is `build(**model_options)`.

    Without `workers`, the job takes as many as fit in the cluster.
    """
    with _connected(address):
        placement = place(model_options)
        with Pool(build, placement, workers or placement.copies) as pool:
            yield from pool.map(batches)


@contextmanager
def _connected(address: str) -> Iterator[None]:
    _check_reachable(address)
    on_termination = signal.getsignal(signal.SIGTERM)
    # Ray prints its notices to standard output, where they would pass for translations.
    with (
        redirect_stdout(sys.stderr),
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR),
    ):
        signal.signal(signal.SIGTERM, on_termination)  # Ray's own would exit with no message.
        yield


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ValueError(
            f"Cannot reach a Ray cluster at '{address}': {error}. "
            "Give the address that `ray start --head` printed, or `auto`."
        ) from None
