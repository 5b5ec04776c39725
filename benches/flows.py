"""The flows that are timed: their made-up input, their config, and a check of their output."""

import gzip
import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import harness

FILES = 10
DAY_BEGINS = 1_700_006_400
DAY_SECONDS = 86_400
SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvz" for vowel in "aeiou"]
SYSTEMS = ["Windows NT 10.0; Win64; x64", "Macintosh; Intel Mac OS X 10_15_7", "X11; Linux x86_64", "Android 13"]


@dataclass(frozen=True)
class Flow:
    name: str
    title: str
    lines: int
    buckets: int
    make: Callable[[int], Iterator[str]]

    @property
    def config(self) -> Path:
        return harness.ORDERS_CONFIG.with_name(f"{self.name}.conf")

    def write_input(self, folder: Path) -> int:
        """Returns a sum of the lines that does not depend on their order."""
        folder.mkdir(parents=True)
        lines, total = self.make(self.lines), 0
        for index in range(FILES):
            text = "".join(next(lines) for _ in range(self.lines // FILES)).encode()
            path = folder / f"input-{index}"
            path.write_bytes(text)
            os.utime(path, (DAY_BEGINS + index,) * 2)
            total += sum(map(hash, text.splitlines()))
        os.sync()
        return total

    def check_output(self, who: str, folder: Path, expected: int) -> None:
        files = [path for path in folder.rglob("*") if path.is_file()]
        texts = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files)
        if sum(sum(map(hash, text.splitlines())) for text in texts) != expected:
            sys.exit(f"{who} did not write each line of the {self.name} flow once")
        if len(files) < self.buckets:
            sys.exit(f"{who} did not sort the {self.name} flow into {self.buckets} buckets")


def popular(rng: random.Random, values: list[str]) -> Iterator[str]:
    """The values without end, the nth about 1/n as often as the first."""
    weights = [1 / rank for rank in range(1, len(values) + 1)]
    while True:
        yield from rng.choices(values, weights, k=100_000)


def words(rng: random.Random, count: int) -> list[str]:
    return ["".join(rng.choices(SYLLABLES, k=rng.randint(1, 4))) for _ in range(count)]


def addresses(rng: random.Random) -> Iterator[str]:
    return popular(rng, [f"10.{rng.randrange(256)}.{rng.randrange(256)}.{rng.randrange(256)}" for _ in range(50_000)])


def browsers(rng: random.Random) -> Iterator[str]:
    engine = "AppleWebKit/537.36 (KHTML, like Gecko)"
    versions = (f"{rng.randint(100, 120)}.0.{rng.randrange(6000)}.0" for _ in range(200))
    return popular(rng, [f"Mozilla/5.0 ({rng.choice(SYSTEMS)}) {engine} Chrome/{v} Safari/537.36" for v in versions])


def orders(count: int) -> Iterator[str]:
    return iter(harness.orders(count).decode().splitlines(keepends=True))


def access_logs(count: int) -> Iterator[str]:
    """A day of requests. As in a real log, a line may be a few seconds older than the one before."""
    rng = random.Random(1)
    names, clients, agents = words(rng, 2000), addresses(rng), browsers(rng)
    paths = popular(rng, ["/" + "/".join(rng.choices(names, k=rng.randint(1, 4))) for _ in range(20_000)])
    methods, statuses = popular(rng, ["GET", "POST", "HEAD"]), popular(rng, ["200", "304", "404", "302", "500"])
    dates = [time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(DAY_BEGINS + n)) for n in range(DAY_SECONDS)]
    for n in range(count):
        date = dates[max(0, n * DAY_SECONDS // count - rng.choice((0, 0, 0, 0, 0, 0, 1, 3)))]
        query = f"?id={rng.randrange(10**6)}" if rng.random() < 0.3 else ""
        request = f'"{next(methods)} {next(paths)}{query} HTTP/1.1" {next(statuses)} {rng.randrange(100_000)}'
        yield f'{next(clients)} - - [{date}] {request} "https://example.com{next(paths)}" "{next(agents)}"\n'


def json_logs(count: int) -> Iterator[str]:
    """Two days of lines of about 1 KB: random ids, nested fields, and a message."""
    rng = random.Random(1)
    vocabulary, clients, agents = popular(rng, words(rng, 5000)), addresses(rng), browsers(rng)
    for n in range(count):
        items = [{"sku": rng.randrange(10**6), "name": next(vocabulary), "count": rng.randint(1, 5)} for _ in range(4)]
        event = {
            "level": rng.choice(("info", "info", "info", "warn")),
            "ts": 1000 * DAY_BEGINS + 2000 * DAY_SECONDS * n // count,
            "trace": f"{rng.getrandbits(128):032x}",
            "client": {"address": next(clients), "agent": next(agents), "user": rng.randrange(10**7)},
            "items": items,
            "took_ms": round(rng.expovariate(0.02), 2),
            "message": " ".join(next(vocabulary) for _ in range(90)),
        }
        yield json.dumps(event, separators=(",", ":")) + "\n"


ORDERS = Flow("orders", "Orders, routed by their last field", 5_000_000, 2, orders)
ACCESS_LOGS = Flow("access-logs", "Access logs, five groups, 24 buckets", 2_200_000, 24, access_logs)
JSON_LOGS = Flow("json-logs", "JSON lines, time from a field, gzip", 500_000, 2, json_logs)
ALL = (ORDERS, ACCESS_LOGS, JSON_LOGS)


def link_input(source: Path, root: Path) -> None:
    """Gives a run its own names for the input, and a disk with nothing left to write."""
    (root / "in").mkdir()
    for path in source.iterdir():
        os.link(path, root / "in" / path.name)
    os.sync()
