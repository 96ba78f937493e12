"""The server's Prometheus metrics."""

from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tenure.serve.model_files import ModelKey

_SECONDS = [step * 10.0**power for power in range(-3, 2) for step in (1, 2.5, 5)]


class Metrics:
    """What `/metrics` shows. A label is never a client's text, so their number is bounded."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "tenure_requests", "Inference requests.", ["model", "status"], registry=registry
        )
        self.seconds = Histogram(
            "tenure_request_seconds",
            "From the headers of a successful inference request to its answer.",
            ["model"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.batches = Histogram(
            "tenure_batch_requests",
            "How many requests each run served.",
            ["model"],
            buckets=[2**power for power in range(8)],
            registry=registry,
        )
        self.loads = Counter(
            "tenure_loads", "Loads of a model's file.", ["model", "outcome"], registry=registry
        )

    def show_queues(self, lengths: Callable[[], Mapping[ModelKey, int]]) -> None:
        self.registry.register(_Queues(lengths))


class _Queues(Collector):
    def __init__(self, lengths: Callable[[], Mapping[ModelKey, int]]) -> None:
        self._lengths = lengths

    def collect(self) -> Iterable[Metric]:
        gauge = GaugeMetricFamily(
            "tenure_queued_requests",
            "Requests that wait, for each version that is serving.",
            labels=["model", "version"],
        )
        for key, length in self._lengths().items():
            gauge.add_metric([key.name, str(key.version)], length)
        yield gauge
