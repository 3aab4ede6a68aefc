"""Prometheus metrics, read from the daemon's counts at each scrape. No label names a session."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sessync.service.daemon.runtime import DaemonStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(status: DaemonStatus) -> bytes:
    return generate_latest(_Readings(status))


@dataclass(frozen=True)
class _Readings(Collector):
    status: DaemonStatus

    def collect(self) -> Iterator[Metric]:
        status, local, traffic = self.status, self.status.local, self.status.traffic
        gauges = {
            "lag_seconds": ("Age of the oldest unsent change.", status.lag_seconds),
            "unsent_bytes": ("Bytes not yet in the store.", local.unsent_bytes),
            "unsent_sessions": ("Sessions with unsent bytes.", len(local.unsent)),
            "failing_sessions": (
                "Sessions whose last push or pull failed.",
                len(local.failing.keys() - {""}),
            ),
            "forks": ("Forked sessions on this host.", len(local.forks)),
            "store_up": ("1 unless the store's last probe failed.", status.store_up),
            "last_success_timestamp_seconds": (
                "When a push, pull or probe last succeeded.",
                local.last_success or 0,
            ),
        }
        for name, (text, value) in gauges.items():
            yield GaugeMetricFamily(f"sessync_{name}", text, value)
        requests = CounterMetricFamily("sessync_requests", "Store requests.", labels=["verb"])
        for verb, count in traffic.requests.items():
            requests.add_metric([verb], count)
        yield requests
        counters = {
            "errors": ("Store requests that failed.", traffic.errors),
            "sent_bytes": ("Bytes uploaded, after compression.", traffic.bytes_sent),
            "received_bytes": ("Bytes downloaded.", traffic.bytes_received),
        }
        for name, (text, value) in counters.items():
            yield CounterMetricFamily(f"sessync_{name}", text, value)
        yield from PROCESS_COLLECTOR.collect()
