"""Times each feature through Python, the command and HTTP: on one line, on the usual number, and on ten times that.

No input comes twice, so that nothing gains from a repeat. One run each, after a call that warms it up.
"""

import argparse
import html
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count, islice
from pathlib import Path
from unittest import mock

import requests
from serve_client import running

import tolka
from tolka.documents import translate_text
from tolka.text.lines import read_lines
from tolka.training import loop, preparation, validation

Pairs = list[tuple[str, str]]
MODES = {
    "beam 4": {},
    "greedy": {"beam": 1},
    "beam 8": {"beam": 8},
    "4 alternatives": {"n_best": 4},
    "sampling": {"temperature": 0.8},
    "top-p sampling": {"top_p": 0.9},
    "minimum Bayes risk of 8": {"mbr": 8},
    "no repeated 3-gram": {"no_repeat_ngram": 3},
    "alignment": {"align": True},
    "raw": {"raw": True},
}
# What the server calls those of them that it has.
FIELDS = {"beam 4": {}, "greedy": {"beam": 1}, "beam 8": {"beam": 8}, "4 alternatives": {"alternatives": 3}}
TEXTS_IN_A_REQUEST = 256
PHASES = {
    "audit": (preparation, "select_pairs"),
    "vocabulary": (preparation, "learn_vocabulary"),
    "tokenising": (preparation, "_tokenize"),
    "100 updates": (loop._Trainer, "_update"),
    "validation": (validation.Validator, "score"),
    "saving": (loop, "write_folder"),
}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "tolka", *map(str, arguments)], check=True, capture_output=True)


def document(format: str, lines: list[str]) -> str:
    """The last word of each line is emphasised, where the format has emphasis."""

    def timing(second: int) -> str:
        clock = time.strftime("%H:%M:%S", time.gmtime(second))
        return f"{clock}.000 --> {clock}.900".replace(".", "," if format == "srt" else ".")

    def entry(number: int, line: str) -> str:
        start, _, last = html.escape(line, quote=False).rpartition(" ")
        cue = f"{number + 1}\n{timing(number)}\n{start} <i>{last}</i>\n\n"
        message = line.replace("\\", "").replace('"', "")
        entries = {"text": f"{line}\n", "html": f"<p>{start} <i>{last}</i></p>\n", "markdown": f"{start} *{last}*\n\n"}
        return (entries | {"po": f'msgid "{message}"\nmsgstr ""\n\n'}).get(format, cue)

    return "WEBVTT\n\n" * (format == "vtt") + "".join(map(entry, count(), lines))


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path, url: str) -> None:
        self.model, self.folder, self.url, self.usual = arguments.model, folder, url, arguments.lines
        self.translator = tolka.Translator(self.model)
        self.languages = dict(zip(("source", "target"), self.translator.languages(None, None), strict=True))
        self.corpus = list(zip(*map(read_lines, arguments.corpus), strict=True))
        self._distinct, self._random, self._names = list(dict(self.corpus).items()), random.Random(0), count()

    def drawn(self, size: int) -> Pairs:
        return self._random.sample(self._distinct, size)

    def path(self, suffix: str = "", content: str | None = None) -> Path:
        path = self.folder / f"{next(self._names)}{suffix}"
        if content is not None:
            path.write_text(content, "utf-8")
        return path

    def files(self, pairs: Pairs) -> list[Path]:
        return [self.path(".txt", "\n".join(side)) for side in zip(*pairs, strict=True)]

    def row(self, name: str, *interfaces: Callable[[Pairs], object] | None) -> None:
        cells = []
        for work in interfaces:
            sizes = (2, 1, self.usual, 10 * self.usual) if work else ()
            found = [seconds(partial(work, self.drawn(size))) for size in sizes][1:]
            cells.append(", ".join(f"{each:.3f}" if each < 0.1 else f"{each:.2f}" for each in found))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    def post(self, fields: dict[str, object], pairs: Pairs) -> None:
        texts = iter(sources(pairs))
        while block := list(islice(texts, TEXTS_IN_A_REQUEST)):
            requests.post(f"{self.url}/translate", json={"q": block, **self.languages, **fields}).raise_for_status()

    def mode(self, name: str, options: dict[str, object]) -> None:
        flags = [f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()]
        self.row(
            name,
            lambda pairs: self.translator.translate(sources(pairs), **options),
            lambda pairs: command("translate", "-m", self.model, "-i", self.files(pairs)[0], "--jsonl", *flags),
            partial(self.post, FIELDS[name]) if name in FIELDS else None,
        )

    def format(self, format: str, suffix: str) -> None:
        def upload(pairs: Pairs) -> None:
            file = {"file": (f"file{suffix}", document(format, sources(pairs)))}
            reply = requests.post(f"{self.url}/translate_file", data=self.languages, files=file)
            requests.get(reply.json()["translatedFileUrl"]).raise_for_status()

        self.row(
            f"`{format}`",
            lambda pairs: translate_text(self.translator, document(format, sources(pairs)), format),
            lambda pairs: command(
                "translate", "-m", self.model, "-i", self.path(suffix, document(format, sources(pairs)))
            ),
            upload,
        )


def sources(pairs: Pairs) -> list[str]:
    return [source for source, _ in pairs]


def translating(bench: Bench) -> None:
    model, translator = bench.model, bench.translator
    print(f"| Seconds for 1, {bench.usual:,} and {10 * bench.usual:,} lines | Python | Command | HTTP |")
    print("|---|---|---|---|")
    for name, options in MODES.items():
        bench.mode(name, options)
    for format, suffix in {
        "text": "txt",
        "html": "html",
        "markdown": "md",
        "po": "po",
        "srt": "srt",
        "vtt": "vtt",
    }.items():
        bench.format(format, f".{suffix}")
    bench.row(
        "scoring",
        lambda pairs: translator.score(*map(list, zip(*pairs, strict=True))),
        lambda pairs: command("score", "-m", model, "--pairs", *bench.files(pairs)),
        None,
    )
    bench.row(
        "evaluation",
        lambda pairs: tolka.evaluate(translator, bench.files(pairs)),
        lambda pairs: command("evaluate", "-m", model, "--test", *bench.files(pairs)),
        None,
    )
    bench.row(
        "report with a test set",
        lambda pairs: tolka.inspect(model, test=bench.files(pairs)).to_html(),
        lambda pairs: command("inspect", "-m", model, "--test", *bench.files(pairs), "-o", bench.path(".html")),
        None,
    )
    bench.row(
        "INT8 folder with a dev set",
        lambda pairs: tolka.compress(model, bench.path(), dev=bench.files(pairs), floor=0),
        lambda pairs: command("compress", "-m", model, "-o", bench.path(), "--dev", *bench.files(pairs), "--floor", 0),
        None,
    )


def models(bench: Bench) -> None:
    def jobs(model: str) -> Iterator[tuple[str, Callable[[], object], Callable[[], object]]]:
        yield "`info`", partial(tolka.info, model), partial(command, "info", model)
        for format in "hf", "ctranslate2":
            yield (
                f"export to `{format}`",
                lambda format=format: tolka.export(model, format, bench.path()),
                lambda format=format: command("export", "-m", model, "--format", format, "-o", bench.path()),
            )

    print("\n| Seconds for that model and for t5-small | Python | Command |\n|---|---|---|")
    for (name, *ours), (_, *larger) in zip(jobs(bench.model), jobs("google-t5/t5-small"), strict=True):
        cells = (
            ", ".join(f"{min(seconds(job) for _ in 'ab'):.2f}" for job in each)
            for each in zip(ours, larger, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def training(bench: Bench) -> None:
    def clocked(function: Callable[..., object], name: str, totals: Counter[str]) -> Callable[..., object]:
        def run(*arguments: object) -> object:
            started, result = time.perf_counter(), function(*arguments)
            totals[name] += time.perf_counter() - started
            return result

        return run

    sizes, runs = (1000, len(bench.corpus) // 10, len(bench.corpus)), defaultdict[int, Counter[str]](Counter)
    dev, (source, target) = bench.files(bench.drawn(500)), bench.languages.values()
    for size in 999, *sizes:
        corpus, totals = bench.files(bench.corpus[:size]), runs[size]
        with ExitStack() as stack:
            for name, (owner, function) in PHASES.items():
                stack.enter_context(mock.patch.object(owner, function, clocked(getattr(owner, function), name, totals)))
            train = partial(tolka.train, corpus, dev, source, target, bench.path(), preset="tiny", steps=100)
            totals["all, from Python"] = seconds(train)
        options = (
            "--dev",
            *dev,
            "--from",
            source,
            "--to",
            target,
            "-o",
            bench.path(),
            "--preset",
            "tiny",
            "--steps",
            100,
        )
        totals["all, by the command"] = seconds(partial(command, "train", "--train", *corpus, *options))
    print(f"\n| Seconds, by training pairs | {' | '.join(f'{size:,}' for size in sizes)} |\n|---|---|---|---|")
    for name in runs[sizes[0]]:
        print(f"| {name} | {' | '.join(f'{runs[size][name]:.2f}' for size in sizes)} |")


def main() -> None:
    parts = {each.__name__: each for each in (translating, models, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="of one direction")
    parser.add_argument("corpus", type=Path, nargs=2)
    parser.add_argument("--lines", type=int, default=300, help="the usual number")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        running("-m", "tolka", "serve", "-m", arguments.model, "--port", 0) as server,
    ):
        bench = Bench(arguments, Path(folder), f"http://127.0.0.1:{server.port}")
        for part in arguments.parts:
            parts[part](bench)


if __name__ == "__main__":
    main()
