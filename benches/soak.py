#!/usr/bin/env python3
"""One agent lives through faults and reloads at a light load. Its memory, descriptors, threads and store must stay
flat, and its output must be exact.

usage: soak.py BINARY [MINUTES]
"""

import gzip
import os
import random
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import harness

TICK_SECONDS = 0.5
PADDING = random.Random(1).randbytes(1 << 19).hex()
# How far the peak of the last third may lie above that of the middle third. The store and RocksDB's write buffers
# fill and empty in turn, so two peaks differ by up to a buffer or two.
SLACK = {"memory, MB": 16, "descriptors": 8, "threads": 4, "store, MB": 32}

AGENT = """
sources = spool tail net
channels = c1 c2 c3
sinks = files tier roll
sources.spool.type = spooldir
sources.spool.spoolDir = in
sources.spool.deletePolicy = immediate
sources.spool.channels = c1
sources.spool.interceptors = key
sources.spool.interceptors.key.type = regex_extractor
sources.spool.interceptors.key.regex = ^[0-9]+,(k.)
sources.spool.interceptors.key.serializers = s
sources.spool.interceptors.key.serializers.s.name = key
sources.tail.type = taildir
sources.tail.positionFile = position.json
sources.tail.filegroups = logs
sources.tail.filegroups.logs = {root}/logs/app.*
sources.tail.channels = c2
sources.net.type = netcat
sources.net.bind = 127.0.0.1
sources.net.port = 0
sources.net.channels = c3
channels.c1.type = file
channels.c1.dataDirs = data
channels.c2.type = file
channels.c2.dataDirs = data
channels.c3.type = file
channels.c3.dataDirs = data
sinks.files.type = hdfs
sinks.files.channel = c1
sinks.files.hdfs.path = file://{root}/out/%{{key}}
sinks.files.hdfs.filePrefix = %H%M
sinks.files.hdfs.useLocalTimeStamp = true
sinks.files.hdfs.fileType = CompressedStream
sinks.files.hdfs.codeC = gzip
sinks.files.hdfs.rollCount = 0
sinks.files.hdfs.rollSize = 0
sinks.files.hdfs.rollInterval = 10
sinks.tier.type = avro
sinks.tier.channel = c2
sinks.tier.hostname = 127.0.0.1
sinks.tier.port = {port}
sinks.roll.type = file_roll
sinks.roll.channel = c3
sinks.roll.sink.directory = rolled
"""

COLLECTOR = """
sources = r1
channels = c1
sinks = k1
sources.r1.type = avro
sources.r1.bind = 127.0.0.1
sources.r1.port = {port}
sources.r1.channels = c1
channels.c1.type = file
channels.c1.dataDirs = data
sinks.k1.type = file_roll
sinks.k1.channel = c1
sinks.k1.sink.directory = out
"""

# A reload sets one of these keys to its other value.
SWITCHES = {
    "sources.spool.pollDelay": ("400", "500"),
    "sources.tail.fileHeader": ("true", "false"),
    "sources.net.max-line-length": ("512", "1024"),
    "channels.c1.capacity": ("1000000", "2000"),
    "channels.c2.compression": ("lz4", "none"),
    "sinks.files.hdfs.inUsePrefix": ("_", "."),
    "sinks.tier.request-timeout": ("20000", "30000"),
    "sinks.roll.sink.rollInterval": ("5", "15"),
}


def line(number: int) -> str:
    start = number * 7919 % (len(PADDING) - 200)
    return f"{number},k{number % 4},{PADDING[start : start + 200]}\n"


def write_config(path: Path, keys: str) -> None:
    draft = path.with_suffix(".new")
    draft.write_text("".join(f"a1.{key}\n" for key in keys.splitlines() if key))
    draft.rename(path)


class Flow:
    """Numbers the lines that go in, and counts each that comes out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.arrivals = bytearray()
        self.unanswered: set[int] = set()
        self.garbled = 0

    def more(self, count: int) -> str:
        self.arrivals.extend(bytes(count))
        return "".join(map(line, range(len(self.arrivals) - count, len(self.arrivals))))

    def consume(self) -> None:
        for path in list(self.folder.rglob("*")):
            if path.is_file() and not path.name.startswith((".", "_")) and path.suffix != ".tmp":
                content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
                path.unlink()
                for text in content.decode(errors="replace").splitlines(keepends=True):
                    number = text.partition(",")[0]
                    if number.isdigit() and text == line(int(number)):
                        self.arrivals[int(number)] += 1
                    else:
                        self.garbled += 1

    def lost(self) -> int:
        return self.arrivals.count(0) - sum(self.arrivals[number] == 0 for number in self.unanswered)

    def repeated(self) -> int:
        return len(self.arrivals) - self.arrivals.count(0) - self.arrivals.count(1)


class Soak:
    def __init__(self, root: Path) -> None:
        self.root, self.random, self.ticks = root, random.Random(1), 0
        self.switches = {key: values[0] for key, values in SWITCHES.items()}
        self.flows = {
            "spooldir": Flow(root / "out"),
            "taildir": Flow(root / "collector/out"),
            "netcat": Flow(root / "rolled"),
        }
        for folder in ("in", "logs", "collector"):
            (root / folder).mkdir()
        # Bound and never listening, it keeps the collector's port from others while the collector is down.
        self.port_holder = socket.socket()
        self.port_holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.port_holder.bind(("127.0.0.1", 0))
        self.port = self.port_holder.getsockname()[1]
        write_config(root / "collector/agent.conf", COLLECTOR.format(port=self.port))
        self.collector = self.start_collector()
        self.configure()
        # The log is a pipe, and SIGXFSZ stays ignored as Python has it, so that a limit on file size only fails writes.
        command = [str(harness.binary()), "agent", "--name", "a1", "--conf-file", "agent.conf"]
        self.agent = subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, restore_signals=False)
        assert self.agent.stderr
        self.log_pipe, self.log = self.agent.stderr, ""
        os.set_blocking(self.log_pipe.fileno(), False)

    def start_collector(self) -> "subprocess.Popen[bytes]":
        return harness.start(self.root / "collector", self.root / "collector/agent.conf")

    def configure(self, more: str = "") -> None:
        switches = "".join(f"{key} = {value}\n" for key, value in self.switches.items())
        write_config(self.root / "agent.conf", AGENT.format(root=self.root, port=self.port) + switches + more)

    def read_log(self) -> str:
        self.log += (self.log_pipe.read() or b"").decode(errors="replace")
        return self.log

    def connect(self) -> socket.socket:
        ports = re.findall(r"source net: listening on 127.0.0.1:(\d+)", self.read_log())
        if not ports:
            raise ConnectionRefusedError
        return socket.create_connection(("127.0.0.1", int(ports[-1])), timeout=TICK_SECONDS)

    def feed(self) -> None:
        self.ticks += 1
        (self.root / "draft").write_text(self.flows["spooldir"].more(200))
        (self.root / "draft").rename(self.root / f"in/{self.ticks}")
        with (self.root / "logs/app.log").open("a") as log:
            log.write(self.flows["taildir"].more(300))
        if self.ticks % 20 == 0:
            (self.root / "logs/app.log").rename(self.root / f"logs/app.{self.ticks}")
            (self.root / f"logs/app.{self.ticks - 200}").unlink(missing_ok=True)
        flow = self.flows["netcat"]
        with suppress(OSError), self.connect() as client, client.makefile() as answers:
            numbers = range(len(flow.arrivals), len(flow.arrivals) + 10)
            flow.unanswered.update(numbers)
            client.sendall(flow.more(len(numbers)).encode())
            flow.unanswered.difference_update(number for number in numbers if answers.readline() == "OK\n")

    def run_for(self, seconds: int) -> None:
        for _ in range(int(seconds / TICK_SECONDS)):
            if self.agent.poll() is not None:
                sys.exit(f"the agent ended with {self.agent.returncode}:\n{self.read_log()[-5000:]}")
            self.feed()
            time.sleep(TICK_SECONDS)

    def reload(self) -> None:
        key = self.random.choice(list(SWITCHES))
        self.switches[key] = next(value for value in SWITCHES[key] if value != self.switches[key])
        self.configure()

    def consume(self) -> None:
        for flow in self.flows.values():
            flow.consume()

    def sample(self) -> dict[str, float]:
        process = Path(f"/proc/{self.agent.pid}")
        status = dict(row.split(":", 1) for row in (process / "status").read_text().splitlines())
        store = subprocess.run(["du", "-sk", self.root / "data"], capture_output=True).stdout
        return {
            "memory, MB": int(status["VmRSS"].split()[0]) / 1024,
            "descriptors": len(os.listdir(process / "fd")),
            "threads": int(status["Threads"]),
            "store, MB": int(store.split()[0]) / 1024,
        }

    @contextmanager
    def dead_collector(self) -> Iterator[None]:
        self.collector.kill()
        self.collector.wait()
        yield
        self.collector = self.start_collector()

    @contextmanager
    def frozen_agent(self) -> Iterator[None]:
        self.agent.send_signal(signal.SIGSTOP)
        yield
        self.agent.send_signal(signal.SIGCONT)

    @contextmanager
    def failing_writes(self) -> Iterator[None]:
        limits = resource.prlimit(self.agent.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.agent.pid, resource.RLIMIT_FSIZE, (self.random.randrange(1 << 16), limits[1]))
        yield
        resource.prlimit(self.agent.pid, resource.RLIMIT_FSIZE, limits)

    @contextmanager
    def unwritable_output(self) -> Iterator[None]:
        self.configure(f"sinks.files.hdfs.path = file://{self.root}/agent.conf/%{{key}}\n")
        yield
        self.configure()

    @contextmanager
    def invalid_config(self) -> Iterator[None]:
        self.configure("sinks.roll.type = unheard-of\n")
        yield
        self.configure()

    @contextmanager
    def bad_input(self) -> Iterator[None]:
        bad_file = self.root / f"in/bad-{self.ticks}"
        bad_file.write_bytes(b"\xff\n")
        with suppress(OSError), self.connect() as client:
            client.sendall(b"x" * 100_000)
        yield
        bad_file.unlink()

    def finish(self) -> None:
        deadline = time.monotonic() + 120
        while any(flow.lost() for flow in self.flows.values()) and time.monotonic() < deadline:
            time.sleep(1)
            self.read_log()
            self.consume()
        for process in (self.agent, self.collector):
            process.terminate()
            process.wait()
        self.consume()


def judge(soak: Soak, samples: list[dict[str, float]]) -> bool:
    verdicts = []
    third = len(samples) // 3
    for name, slack in SLACK.items():
        first, middle, last = (max(row[name] for row in samples[at : at + third]) for at in (0, third, -third - 1))
        figure = f"{name}: peaks of {first:.0f}, {middle:.0f} and {last:.0f} in the three thirds"
        verdicts.append(harness.verdict(figure, f"the last at most {slack} above the middle", last <= middle + slack))
    for name, flow in soak.flows.items():
        faults = flow.lost(), flow.repeated(), flow.garbled
        figure = f"{name}: {len(flow.arrivals):,} lines; lost, repeated and garbled: {faults}"
        verdicts.append(harness.verdict(figure, "none", faults == (0, 0, 0) and 1 in flow.arrivals))
    reloads, reopenings = (soak.read_log().count(text) for text in ("reloaded the config", "store is opened again"))
    figure = f"{reloads} reloads, {reopenings} reopenings of the store, exit code {soak.agent.returncode}"
    is_sound = min(reloads, reopenings) > 0 and soak.agent.returncode == 0 and "panicked" not in soak.log
    return all([*verdicts, harness.verdict(figure, "some of each, no panic, and 0", is_sound)])


def main() -> bool:
    deadline = time.monotonic() + 60 * float(sys.argv[2] if len(sys.argv) > 2 else 30)
    root = Path(tempfile.mkdtemp(prefix="soak-"))
    soak, counts = Soak(root), Counter[str]()
    samples: list[dict[str, float]] = []
    faults: list[Callable[[], AbstractContextManager[None]]] = [
        soak.dead_collector,
        soak.unwritable_output,
        soak.frozen_agent,
        soak.invalid_config,
        soak.bad_input,
    ]
    try:
        while time.monotonic() < deadline:
            # A reopening gives up much of what the agent holds, so it must be rare for a leak to show in between.
            fault = soak.failing_writes if len(samples) % 20 == 2 else soak.random.choice(faults)
            counts[fault.__name__.replace("_", " ")] += 1
            soak.run_for(2)
            with fault():
                soak.run_for(3)
            soak.reload()
            soak.run_for(4)
            soak.consume()
            samples.append(soak.sample())
            with (root / "samples").open("a") as file:
                print(samples[-1], file=file)
        soak.finish()
    finally:
        soak.agent.kill()
        soak.collector.kill()
        (root / "log").write_text(soak.read_log())
    print("faults:", ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    if not judge(soak, samples):
        sys.exit(f"the log and the samples are in {root}")
    shutil.rmtree(root)
    return True


if __name__ == "__main__":
    sys.exit(not main())
