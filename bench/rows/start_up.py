"""The time that every command pays before it does anything."""

from bench import rclone
from bench.lab import Trial
from bench.results import RCLONE, Figure, Target, median_of

_RUNS = 11


def show_help(trial: Trial) -> tuple[str, list[Figure]]:
    lab, own, peer = trial.lab, [], []
    machine = lab.machine("reader")
    for _ in range(max(lab.runs, lab.scaled(_RUNS))):
        own.append(trial.sessync(machine, "--help"))
        peer.append(rclone.run(lab, trial.shape, machine, "--help"))
    own_ms, peer_ms = ([1000 * run.seconds for run in runs] for runs in (own, peer))
    own_cpu, peer_cpu = ([1000 * run.cpu_seconds for run in runs] for runs in (own, peer))
    return "`sessync --help`", [
        median_of("time", "ms", own_ms, Target(150, strict=True), {RCLONE: peer_ms}),
        median_of("CPU", "ms", own_cpu, None, {RCLONE: peer_cpu}),
    ]
