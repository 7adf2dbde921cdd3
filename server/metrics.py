"""What Prometheus scrapes. The queue's figures come from the database, so one target covers every worker."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from lcabench.server.queue.status import status
from lcabench.server.service import Service

REQUEST_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30)


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self.registry = service, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.requests = Histogram(
            "lcabench_request_seconds",
            "Time to answer a request.",
            ["method", "route", "status"],
            buckets=REQUEST_BUCKETS,
            registry=self.registry,
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._service.sessions() as session:
            found = status(session, None)
        queue, busy = found.queue, sum(worker.busy for worker in found.workers)
        yield _by_state("lcabench_workers", "Running workers.", busy=busy, idle=len(found.workers) - busy)
        yield _by_state("lcabench_jobs", "Inspections and shards.", waiting=queue.waiting, running=queue.running)
        yield _by_state("lcabench_submissions", "Submissions.", **found.submissions)
        yield GaugeMetricFamily("lcabench_stranded_jobs", "Shards whose data no running worker holds.", queue.stranded)
        yield GaugeMetricFamily("lcabench_longest_wait_seconds", "Of the oldest unread submission.", queue.longest_wait)
        yield GaugeMetricFamily(
            "lcabench_service_failures", "In the last week, refusals apart.", found.service_failures
        )


def _by_state(name: str, meaning: str, **counts: int) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, meaning, labels=["state"])
    for state, count in counts.items():
        gauge.add_metric([str(state)], count)
    return gauge
