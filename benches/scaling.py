#!/usr/bin/env python3
"""What ten times the input, the files, the buckets or the backlog costs, and the orders flow's peak memory."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import harness

BLOCK = harness.orders(100_000)


def config_with(root: Path, lines: str) -> Path:
    (root / "agent.conf").write_text(harness.ORDERS_CONFIG.read_text() + lines)
    return root / "agent.conf"


def lines(root: Path, count: int) -> harness.Usage:
    harness.spool(root / "in", BLOCK, 10, count // 1_000_000)
    return harness.drain(root, harness.ORDERS_CONFIG)


def files(root: Path, count: int) -> harness.Usage:
    harness.spool(root / "in", harness.orders(100), count)
    return harness.drain(root, harness.ORDERS_CONFIG)


def buckets(root: Path, count: int) -> harness.Usage:
    """A million lines that go round the buckets."""
    block = b"".join(line.rpartition(b",")[0] + b",%d\n" % (n % count) for n, line in enumerate(BLOCK.splitlines()))
    harness.spool(root / "in", block, 10)
    return harness.drain(root, config_with(root, "a1.sinks.other.hdfs.filePrefix = %{status}\n"))


def backlog(root: Path, count: int) -> harness.Usage:
    config = config_with(root, "".join(f"a1.channels.{name}.capacity = {count}\n" for name in ("complete", "other")))
    harness.spool(root / "in", BLOCK, 1, count // 100_000)
    harness.queue_up(root, config)
    return harness.drain(root, config)


def run(case: Callable[[Path, int], harness.Usage], count: int) -> harness.Usage:
    with tempfile.TemporaryDirectory() as folder:
        return case(Path(folder), count)


def main() -> bool:
    verdicts = []
    for case, count in ((lines, 5_000_000), (files, 2_000), (buckets, 200), (backlog, 3_000_000)):
        few, many = zip(*((run(case, count), run(case, 10 * count)) for _ in range(3)), strict=True)
        short, long = (statistics.median(usage.seconds for usage in runs) for runs in (few, many))
        figure = f"{case.__name__}: {count:,} take {short:.2f} s; ten times as many, {long / short:.1f} times as long"
        verdicts.append(harness.verdict(figure, "at most 11", long <= 11 * short))
        small, large = (max(usage.peak_mb for usage in runs) for runs in (few, many))
        peaks = f"  peak memory {small:.0f} MB, then {large:.0f} MB"
        if case is lines:
            verdicts.append(harness.verdict(peaks, "under 100", max(small, large) < 100))
        else:
            print(peaks)
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
