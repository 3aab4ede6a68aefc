"""The harness's reports and checks. Its measurements run only in ``make bench``."""

import json
import random
import re
import socket
import subprocess
import sys
import time
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from bench import report, results, stopwatch
from bench.__main__ import main
from bench.failure import BenchError
from bench.fast_link import FastLink
from bench.link import Shape
from bench.results import RCLONE, Result, Target, median_of
from bench.transcripts import verify_file, write_huge


def restore_taking(seconds, *, encrypted=False, link=Shape.CAPPED):
    figure = median_of("time", "s", seconds, Target(0.65, of_rclone=True), {RCLONE: [2, 2, 9]})
    link, platform = str(link), {"CPU": "Z80"}
    return Result("restore-quiet", "Restore <all>", encrypted, link, 1, platform, [figure])


def test_separate_runs_merge_into_one_table_and_chart(tmp_path):
    saved, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    results.merge(saved, [restore_taking([5]), restore_taking([1.5], encrypted=True)])
    results.merge(saved, [restore_taking([0.8, 7, 0.9])])

    render = ["--render", "--json", str(saved)]
    done = CliRunner().invoke(main, [*render, "--svg", str(chart), "--targets"])

    (row,) = [line for line in done.stdout.splitlines() if "Restore" in line]
    assert [cell.strip() for cell in row.strip("|").split("|")][2:] == [
        *("0.90 s (0.45)", "1.50 s (0.75)", "2 s"),
        *("≤ 0.65 of rclone's", "**missed** with encryption on"),
    ]
    assert "Z80" in done.stdout
    bars = ET.parse(chart).findall("{*}rect[@fill]")
    widths = [float(bar.get("width")) for bar in bars]
    assert [width / widths[-1] for width in widths] == pytest.approx([0.45, 0.75, 1])


def test_by_default_each_link_has_a_table_without_targets_and_one_link_is_charted(tmp_path):
    saved, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    on_loopback = restore_taking([9], link=Shape.LOOPBACK)
    results.merge(saved, [on_loopback, restore_taking([1])])

    arguments = ["--render", "--only", "Restore-*", "--json", str(saved), "--svg", str(chart)]
    page = CliRunner().invoke(main, arguments).stdout

    assert re.search(r"(?s)30 ms, 100 Mbit/s.*1 s \(0.50\).*On loopback.*9 s \(4.50\)", page)
    assert not re.search("Target|≤|met|missed", page)
    assert "9 s" not in chart.read_text()
    assert report.misses(on_loopback) == [
        "time is 9 s (4.50), and its target is ≤ 0.65 of rclone's"
    ]


def test_the_stopwatch_counts_the_cpu_of_children_and_not_their_sleep(tmp_path):
    work = "import time\nwhile time.process_time() < 0.1: pass\ntime.sleep(0.3)"
    command = ["/bin/sh", "-c", '"$0" -ISc "$1"; true', sys.executable, work]

    subprocess.run([sys.executable, stopwatch.__file__, tmp_path / "out", *command], check=True)

    seconds, cpu_seconds, _ = map(float, (tmp_path / "out").read_text().split())
    assert 0.09 < cpu_seconds < seconds - 0.2


def test_a_file_that_holds_no_results_is_refused_and_kept(tmp_path):
    other = tmp_path / "package.json"
    other.write_text("{}")

    done = CliRunner().invoke(main, ["--json", str(other)])

    assert (done.exit_code, other.read_text()) == (1, "{}")
    assert "not a file of results" in done.stderr


@pytest.mark.parametrize(
    "wrong",
    [b'{"cwd":"/a/app"}\n', b'{"cwd":"/b/app"}', b'{"cwd":"/b/app"}\n' * 2],
    ids=["not remapped", "cut short", "doubled"],
)
def test_a_wrong_restore_fails_the_run(tmp_path, wrong):
    source, copy = tmp_path / "source", tmp_path / "copy"
    source.write_bytes(b'{"cwd":"/a/app"}\n')
    copy.write_bytes(b'{"cwd":"/b/app"}\n')
    verify_file(source, copy, "/a", "/b")

    copy.write_bytes(wrong)
    with pytest.raises(BenchError):
        verify_file(source, copy, "/a", "/b")


def test_a_torn_last_line_is_expected_back_unchanged(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    source.write_bytes(b'{"cwd":"/a/app"}\n{"cwd":"/a/app","sess')
    copy.write_bytes(b'{"cwd":"/b/app"}\n{"cwd":"/a/app","sess')
    verify_file(source, copy, "/a", "/b")

    copy.write_bytes(b'{"cwd":"/b/app"}\n')
    with pytest.raises(BenchError):
        verify_file(source, copy, "/a", "/b")


def test_the_huge_transcript_is_one_conversation_with_distinct_uuids(machines):
    path = write_huge(machines(), 2_000_000, start=0)

    entries = [json.loads(line) for line in path.read_bytes().splitlines()]
    uuids = [entry["uuid"] for entry in entries]
    assert path.stat().st_size == pytest.approx(2_000_000, rel=0.25)
    assert [entry["parentUuid"] for entry in entries] == [None, *uuids[:-1]]
    assert len(set(uuids)) == len(uuids)
    assert {len(uuid) for uuid in uuids} == {36}


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark runs on Linux")
def test_the_fast_link_delivers_counts_and_is_no_faster_than_its_cap():
    request = b"PUT /key HTTP/1.1\r\n" + random.Random(0).randbytes(2_000_000)
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        link, began = FastLink(server.getsockname()[1], 40, 200), time.monotonic()
        with socket.create_connection(("127.0.0.1", urlsplit(link.url).port), 30) as host:
            pool.submit(host.sendall, request)
            with server.accept()[0] as store:
                assert store.recv(len(request), socket.MSG_WAITALL) == request
                store.sendall(b"done")
            assert host.makefile("rb").read() == b"done"

    assert time.monotonic() - began > 0.04 + 0.08
    assert (link.requests, link.bytes) == ({"PUT": 1}, {"up": len(request), "down": 4})
