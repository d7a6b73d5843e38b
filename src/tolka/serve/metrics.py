"""Prometheus metrics. No label comes from a request's content."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("tolka_requests", "Requests that have ended", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "tolka_request_seconds", "Time to a successful reply", ["route"], buckets=_SECONDS, registry=registry
        )
        self.accepted = Gauge("tolka_queue_length", "Requests in progress or waiting", registry=registry)
        self.characters = Counter("tolka_characters", "Source characters translated", registry=registry)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)
