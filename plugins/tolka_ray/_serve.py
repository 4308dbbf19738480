"""A Ray Serve deployment of Tolka's server."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ray import serve

import tolka_server
from tolka_ray._placement import located, place, positive

Name = str | os.PathLike[str]


def deployment(
    models: Sequence[Name] | Mapping[str, Name],
    *,
    replicas: int = 1,
    api_key: str | None = None,
    limits: tolka_server.Limits | None = None,
    **model_options: Any,
) -> serve.Application:
    """The application for `serve.run`. Each replica is a `tolka_server.create_app` of its own."""
    if isinstance(models, str | os.PathLike):
        raise TypeError("models must be a list of folders or names, or a dictionary of them")
    positive("replicas", replicas)
    names = models if isinstance(models, Mapping) else {os.fspath(each): each for each in models}
    places = {name: located(model) for name, model in names.items()}
    placement, limits = place(model_options), limits or tolka_server.Limits()

    configured: Any = serve.deployment(
        serve.ingress()(Tolka),
        num_replicas=replicas,
        ray_actor_options=placement.resources,
        # Ray's default of 5 would leave the running batch nearly empty, and its queue is unbounded.
        max_ongoing_requests=limits.requests,
        max_queued_requests=limits.requests,
    )
    settings = {"api_key": api_key, "limits": limits, **placement.model_options}
    application: serve.Application = configured.bind(places, settings)
    return application


class Tolka:
    def __init__(self, models: Mapping[str, Name], settings: Mapping[str, Any]) -> None:
        self._app = tolka_server.create_app(models, **settings)

    def __serve_build_asgi_app__(self) -> Any:
        return self._app
