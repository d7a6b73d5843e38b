"""Measure `tolka serve`: throughput, a lone request's latency, and a mixed load. Linux only.

The load generator runs on the same processors. The baseline server first tries its settings, and runs with the fastest.
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import serve_mixed
from convert import add_model_arguments, convert_for_peer
from serve_client import Connection, Server, drive, request, running
from translation import search_options

import tolka
from tolka.hardware import resolve_threads
from tolka.text.lines import read_lines

PARTS = ("throughput", "baseline", "latency", "mixed")


class Run(NamedTuple):
    texts: list[str]
    seconds: float
    processor_seconds: float
    outputs: list[str]
    latencies: list[float]

    @property
    def speed(self) -> float:
        """In source characters, so that runs on different numbers of lines compare."""
        return sum(map(len, self.texts)) / self.seconds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="one sentence a line")
    add_model_arguments(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--lines", type=int, default=1000, help="for throughput")
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts")
    parser.add_argument("--peer-lines", type=int, default=150)
    parser.add_argument("--lone-lines", type=int, default=200)
    parser.add_argument("--requests", type=int, default=10_000, help="for the mixed load")
    parser.add_argument("--mixed-model", help="a smaller one for the mixed load")
    parser.add_argument("--mixed-source", type=Path, help="and sentences that suit it")
    parser.add_argument("--threads", type=int)
    parser.set_defaults(beam=4, raw=False, length=None)
    return parser.parse_args()


def our_server(model: str, threads: int) -> AbstractContextManager[Server]:
    return running("-m", "tolka", "serve", "-m", model, "--port", 0, "--threads", threads)


def load(server: Server, texts: list[str], clients: int, make: Callable[[str], bytes]) -> Run:
    requests = list(map(make, texts))
    started, used = time.perf_counter(), server.processor_seconds()
    replies = drive(server, clients, requests)
    seconds, used = time.perf_counter() - started, server.processor_seconds() - used
    outputs = [json.loads(reply.body)["translatedText"] for reply in replies]
    return Run(texts, seconds, used, outputs, [reply.seconds for reply in replies])


def offline(translator: tolka.Translator, texts: list[str], target: str | None) -> Run:
    started, used = time.perf_counter(), time.process_time()
    outputs = [result.text for result in translator.translate(texts, target=target)]
    return Run(texts, time.perf_counter() - started, time.process_time() - used, outputs, [])


def baseline(arguments: argparse.Namespace, texts: list[str], threads: int, make: Callable[[str], bytes]) -> Run:
    convert_for_peer(arguments.model, arguments.peer_folder)
    program = Path(__file__).with_name("serve_peer.py"), arguments.peer_folder, arguments.peer_prefix

    def run(mkl: str, layout: tuple[int, int], texts: list[str]) -> Run:
        library = {"CT2_USE_MKL": mkl, "CT2_USE_EXPERIMENTAL_PACKED_GEMM": mkl}
        with running(*program, *layout, json.dumps(search_options(arguments)[1]), environment=library) as server:
            load(server, ["The weights are in memory now."] * threads, threads, make)
            return load(server, texts, arguments.clients, make)

    layouts = list(dict.fromkeys([(threads, 1), (max(1, threads // 2), min(2, threads)), (1, threads)]))
    mkl = max("01", key=lambda each: run(each, layouts[0], texts[: 4 * threads]).speed)
    layout = max(layouts, key=lambda each: run(mkl, each, texts[: 12 * threads]).speed)
    print(f"CTranslate2 runs with {layout[0]} workers of {layout[1]} threads, CT2_USE_MKL={mkl}")
    return run(mkl, layout, texts)


def spread(seconds: list[float]) -> str:
    return "median {:.1f} ms, 99% {:.1f} ms".format(*1000 * np.percentile(seconds, [50, 99])) if seconds else ""


def report(runs: dict[str, Run]) -> None:
    print(f"{'':22}{'lines/s':>9}{'chars/s':>9}{'CPU ms a line':>15}{'tolka serve is':>16}")
    for name, run in runs.items():
        lines, ratio = len(run.texts), f"{runs['tolka serve'].speed / run.speed:.2f}x" if "tolka serve" in runs else ""
        figures = f"{lines / run.seconds:9.1f}{run.speed:9.0f}{1000 * run.processor_seconds / lines:15.2f}"
        print(f"{name:22}{figures}{ratio:>16}  {spread(run.latencies)}")


def latency(server: Server, texts: list[str], make: Callable[[str], bytes], call: Callable[[str], object]) -> None:
    """Each sentence both ways in turn, so that the difference is that of like with like."""

    async def both(connection: Connection, text: str) -> tuple[float, float]:
        started = time.perf_counter()
        call(text)
        return time.perf_counter() - started, (await connection.ask(make(text))).seconds

    direct, served = np.array(drive(server, 1, texts, both)).T
    for name, seconds in {"Python call": direct, "lone request": served, "difference": served - direct}.items():
        print(f"{name:22}{spread(list(seconds))}")


def main() -> None:
    arguments = parse_arguments()
    threads, texts, runs = resolve_threads(arguments.threads), list(read_lines(arguments.source)), {}
    random.Random(0).shuffle(texts)
    translator = tolka.Translator(arguments.model, threads=threads)
    source, target = translator.languages(None, arguments.target)

    def make(text: str) -> bytes:
        return request({"q": text, "source": source, "target": target})

    if {"throughput", "latency"} & set(arguments.parts):
        with our_server(arguments.model, threads) as server:
            warm_up, chosen = ["Open {name} at https://example.org.", *texts[-64:]], texts[: arguments.lines]
            load(server, warm_up, arguments.clients, make)
            offline(translator, warm_up, target)
            if "throughput" in arguments.parts:
                rounds = [
                    (offline(translator, chosen, target), load(server, chosen, arguments.clients, make))
                    for _ in range(arguments.rounds)
                ]
                assert all(one.outputs == other.outputs for one, other in rounds), "the server's answers differ"
                fastest = (max(each, key=lambda run: run.speed) for each in zip(*rounds, strict=True))
                runs = dict(zip(["offline batches", "tolka serve"], fastest, strict=True))
            if "latency" in arguments.parts:
                latency(server, texts[: arguments.lone_lines], make, lambda q: translator.translate(q, source, target))
    if "baseline" in arguments.parts:
        runs["CTranslate2 server"] = baseline(arguments, texts[: arguments.peer_lines], threads, make)
    if runs:
        report(runs)
    if "mixed" in arguments.parts:
        model, texts = arguments.mixed_model or arguments.model, read_lines(arguments.mixed_source or arguments.source)
        cases = serve_mixed.make_cases(
            tolka.Translator(model, threads=threads), list(texts), arguments.requests, target
        )
        with our_server(model, threads) as server:
            if not serve_mixed.run(server, cases, arguments.clients):
                raise SystemExit("some answers were wrong")


if __name__ == "__main__":
    main()
