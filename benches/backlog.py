#!/usr/bin/env python3
"""A large backlog on disk restarts as fast as an empty store, and gives its space back once it is drained.

usage: backlog.py BINARY [GIGABYTES]
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

LINE_BYTES = 1000
LINES_PER_FILE = 100_000
RESTARTS = 5
FILL = """
a1.sources = r1
a1.channels = c1
a1.sources.r1.type = spooldir
a1.sources.r1.spoolDir = in
a1.sources.r1.deletePolicy = immediate
a1.sources.r1.channels = c1
a1.channels.c1.type = file
a1.channels.c1.dataDirs = data
a1.channels.c1.capacity = 1000000000
a1.channels.c1.compression = none
"""
DELIVER = """
a1.sinks = k1
a1.sinks.k1.type = null
a1.sinks.k1.channel = c1
"""


def store_mb(root: Path) -> float:
    return int(subprocess.run(["du", "-sk", root / "data"], capture_output=True).stdout.split()[0]) * 1024 / 1e6


def start(root: Path, config: Path) -> tuple["subprocess.Popen[bytes]", float]:
    """Also returns the seconds until the agent runs."""
    began = time.monotonic()
    agent = harness.start(root, config)
    harness.wait_for(lambda: "is running" in (root / "log").read_text() or agent.poll() is not None)
    return (agent, time.monotonic() - began) if agent.poll() is None else sys.exit((root / "log").read_text())


def restart_seconds(root: Path, config: Path) -> list[float]:
    """Of each start in a row of them, all ended by kill -9."""
    times = []
    for _ in range(RESTARTS):
        agent, seconds = start(root, config)
        agent.kill()
        agent.wait()
        times.append(seconds)
    return times


def fill(root: Path, config: Path, files: int) -> None:
    """Every spooled file is a link to one, so that the input takes no room."""
    agent, _ = start(root, config)
    try:
        for index in range(files):
            os.link(root / "input-000000", root / f"in/{index}")
            harness.wait_for(lambda: not any((root / "in").glob("[0-9]*")))
    finally:
        agent.kill()
        agent.wait()


def main() -> bool:
    files = round(float(sys.argv[2] if len(sys.argv) > 2 else 10) * 1e9 / (LINE_BYTES * LINES_PER_FILE))
    with tempfile.TemporaryDirectory() as folder:
        root, config = Path(folder), Path(folder, "agent.conf")
        (root / "in").mkdir()
        config.write_text(FILL)
        text = random.Random(1).randbytes(500 * LINE_BYTES).hex().encode()
        block = b"".join(text[at : at + LINE_BYTES - 1] + b"\n" for at in range(0, len(text), LINE_BYTES))
        harness.spool(root, block, 1, LINES_PER_FILE * LINE_BYTES // len(block))
        empty, empty_mb = statistics.median(restart_seconds(root, config)), store_mb(root)

        fill(root, config, files)
        times, full_mb = restart_seconds(root, config), store_mb(root)
        full = statistics.median(times)
        config.write_text(FILL + DELIVER)
        usage = harness.drain(root, config)
        is_whole, drained_mb = f"delivered {files * LINES_PER_FILE}" in (root / "log").read_text(), store_mb(root)

    restarts = f"a restart takes {full:.3f} s with {full_mb / 1000:.1f} GB in the store, and {empty:.3f} s with none"
    space = f"the store has {drained_mb:.0f} MB once drained, and had {empty_mb:.0f} MB when new"
    return all(
        [
            harness.verdict(restarts, "at most 0.1 s more", full <= empty + 0.1),
            harness.verdict(f"the first, which replays the log, takes {times[0]:.3f} s", "under 1 s", times[0] < 1),
            harness.verdict(f"drained in {usage.seconds:.0f} s and {usage.peak_mb:.0f} MB", "every event", is_whole),
            harness.verdict(space, "at most 100 MB more", drained_mb <= empty_mb + 100),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
