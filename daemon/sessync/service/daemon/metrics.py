"""Prometheus metrics, read from the daemon's counts at each scrape. No label names a session."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sessync.service.daemon.runtime import Runtime
from sessync.sync.local.batch import Failure
from sessync.sync.local.database import Topic

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(runtime: Runtime) -> bytes:
    return generate_latest(_Readings(runtime))


@dataclass(frozen=True)
class _Readings(Collector):
    runtime: Runtime

    def collect(self) -> Iterator[Metric]:
        mirroring, host = self.runtime.mirroring, self.runtime.host
        state, backend = host.db, host.backend
        unsent = [item for item in mirroring.unsent() if item.has_news]
        gauges = {
            "lag_seconds": ("Age of the oldest unsent change.", mirroring.lag()),
            "unsent_bytes": ("Bytes not yet in the store.", sum(i.unsent_bytes for i in unsent)),
            "unsent_sessions": ("Sessions with unsent bytes.", len(unsent)),
            "failing_sessions": (
                "Sessions whose last push or pull failed.",
                len(state.facts(Topic.FAILURE, Failure).keys() - {""}),
            ),
            "forks": ("Forked sessions on this host.", len(state.facts(Topic.FORK, list[str]))),
            "store_up": ("1 unless the store's last probe failed.", mirroring.health.is_up),
            "last_success_timestamp_seconds": (
                "When a push, pull or probe last succeeded.",
                state.fact(Topic.HOST, "last-success", float) or 0,
            ),
        }
        for name, (text, value) in gauges.items():
            yield GaugeMetricFamily(f"sessync_{name}", text, value)
        requests = CounterMetricFamily("sessync_requests", "Store requests.", labels=["verb"])
        for verb, count in backend.requests.items():
            requests.add_metric([verb], count)
        yield requests
        counters = {
            "errors": ("Store requests that failed.", backend.errors),
            "sent_bytes": ("Bytes uploaded, after compression.", backend.bytes_sent),
            "received_bytes": ("Bytes downloaded.", backend.bytes_received),
        }
        for name, (text, value) in counters.items():
            yield CounterMetricFamily(f"sessync_{name}", text, value)
        yield from PROCESS_COLLECTOR.collect()
