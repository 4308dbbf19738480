"""What /metrics reports."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "tolka_requests",
            "Finished requests. Status 499 means that the client left.",
            ["route", "status"],
            registry=registry,
        )
        self.active = Gauge(
            "tolka_active_requests", "Requests that run or wait.", registry=registry
        )
        self.batches = Gauge(
            "tolka_active_batches",
            "Calls that a model runs or queues.",
            ["model"],
            registry=registry,
        )
        self.seconds = Histogram(
            "tolka_request_seconds",
            "From a request's start to its end.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.first_token = Histogram(
            "tolka_first_token_seconds",
            "From queueing a prompt to its first token.",
            ["model"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.prompt_tokens = Counter(
            "tolka_prompt_tokens", "Tokens of input.", ["model"], registry=registry
        )
        self.generated_tokens = Counter(
            "tolka_generated_tokens", "Tokens of output.", ["model"], registry=registry
        )
