#!/usr/bin/env python3
"""Times each flow beside the peers that are installed and on one core, and draws the README's chart.

usage: throughput.py BINARY [CHART]

Runs take turns, so that a change in the machine's speed falls on all alike. Each figure is the median of three.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import chart
import flows
import harness
import peers

RUNS = 3
TARGETS: dict[str, dict[str, float]] = {
    "orders": {"rsyslog": 16, "Fluent Bit": 5, "the floor": 1},
    "access-logs": {"rsyslog": 8},
    "json-logs": {"rsyslog": 3, "one core": 1.7},
}


def run(who: str, flow: flows.Flow, source: Path, expected: int | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        flows.link_input(source, root)
        if who == "the floor":
            return peers.floor(root)
        if who in ("millrace", "one core"):
            prefix = ("taskset", "-c", str(min(os.sched_getaffinity(0)))) if who == "one core" else ()
            seconds = harness.drain(root, flow.config, prefix).seconds
        else:
            seconds = peers.run(who, flow.name, root)
        if expected is not None:
            flow.check_output(who, root / "out", expected)
        return seconds


def measure(flow: flows.Flow) -> tuple[float, dict[str, float]]:
    """The input's megabytes, and the seconds that each took."""
    runners = ("millrace", "one core", "the floor", *peers.installed(flow.name))
    times: dict[str, list[float]] = {who: [] for who in runners}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in")
        expected = flow.write_input(source)
        megabytes = sum(path.stat().st_size for path in source.iterdir()) / 1e6
        for turn in range(RUNS):
            for who, runs in times.items():
                runs.append(run(who, flow, source, expected if turn == 0 else None))
    print(f"{flow.title}: {flow.lines:,} lines, {megabytes:.0f} MB")
    for who, runs in times.items():
        print(f"  {who:10} {statistics.median(runs):6.2f} s ({min(runs):.2f} to {max(runs):.2f})")
    return megabytes, {who: statistics.median(runs) for who, runs in times.items()}


def main() -> bool:
    rates, verdicts = {}, []
    for flow in flows.ALL:
        megabytes, seconds = measure(flow)
        rates[flow.title] = {who: megabytes / seconds[who] for who in ("millrace", *peers.installed(flow.name))}
        own = seconds.pop("millrace")
        for who, theirs in seconds.items():
            figure, target = f"  {theirs / own:.2f} times as fast as {who}", TARGETS[flow.name].get(who)
            if target:
                verdicts.append(harness.verdict(figure, f"{target}", theirs / own >= target))
            else:
                print(figure)
    if sys.argv[2:]:
        cores = len(os.sched_getaffinity(0))
        caption = f"Input per second on {cores} cores. millrace syncs every commit; its peers never do."
        Path(sys.argv[2]).write_text(chart.draw(rates, caption))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
