#!/usr/bin/env python3
"""Time from the start of the process to the first delivery, after kill -9 with a backlog.

usage: restart.py BINARY [MILLIONS_OF_EVENTS]
"""

import sys
import tempfile
import time
from pathlib import Path

import harness


def first_delivery(events: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        root, config = Path(folder), Path(folder, "agent.conf")
        capacities = "".join(f"a1.channels.{name}.capacity = {events}\n" for name in ("complete", "other"))
        config.write_text(harness.ORDERS_CONFIG.read_text() + capacities)
        block = min(events, 100_000)
        harness.spool(root / "in", harness.orders(block), 1, events // block)
        harness.queue_up(root, config)

        began = time.monotonic()
        agent = harness.start(root, config)
        harness.wait_for(lambda: any(root.glob("out/*/FlumeData.*")))
        seconds = time.monotonic() - began
        agent.kill()
        agent.wait()
        return seconds


def main() -> bool:
    events = 1_000_000 * int(sys.argv[2] if len(sys.argv) > 2 else 1)
    few, many = first_delivery(100_000), first_delivery(events)
    figure = f"first file {many:.2f} s after the start with {events:,} events queued; {few:.2f} s with 100,000"
    return harness.verdict(figure, "under 1 s", many < 1)


if __name__ == "__main__":
    sys.exit(not main())
