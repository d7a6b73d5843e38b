"""Documents: a gettext catalogue translated from scratch, and how time and memory grow with a file's size."""

import argparse
import itertools
import multiprocessing
import re
import resource
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polib
import sacrebleu

import tolka
from tolka.documents import FORMATS, translate_document, translate_text
from tolka.documents.contract import MAX_BYTES, MAX_DEPTH
from tolka.text.lines import MAX_LINE_BYTES
from tolka.translation.results import Translation

PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-#0-9.]*[a-zA-Z%]|\$?\{[\w.]*\}|</?(?:a|h1)\b[^>]*>|&#\w+;")
OPENING = "When train {n} had left the station at the foot of the hill, we walked"
ENDING = "along the river to the {}old town{} and looked for a place to eat."
TIMING = "00:00:{0:02}.000 --> 00:00:{0:02}.900"
SENTENCE, TAGGED = f"{OPENING} {ENDING.format('', '')} ", f"{OPENING} {ENDING.format('<i>', '</i>')} "
CUES = f"{{n}}\n{TIMING.format(1)}\n{OPENING}\n\n{{n}}\n{TIMING.format(2)}\n{ENDING.format('<i>', '</i>')}\n\n"
MARKDOWN = f"{OPENING} {ENDING.format('*', '*')} "
# The start, what is repeated, and the end.
FILES = {
    "text": ("", f"{SENTENCE}\n", ""),
    "html": ("<html><body>\n", f"<p>{SENTENCE}{TAGGED}</p>\n", "</body></html>\n"),
    "markdown": ("# Title\n\n", f"{SENTENCE}{MARKDOWN}\n\n", ""),
    "po": ("", f'#: trains.c:{{n}}\n#, c-format\nmsgid "{SENTENCE}%s"\nmsgstr ""\n\n', ""),
    "srt": ("", CUES.replace(".000", ",000").replace(".900", ",900"), ""),
    "vtt": ("WEBVTT\n\n", CUES, ""),
}
LINES = {
    "text": ("", SENTENCE, "\n"),
    "html": ("<p>", TAGGED, "</p>\n"),
    "markdown": ("", MARKDOWN, "\n"),
    "po": ('#, c-format\nmsgid "', f"{SENTENCE}%s. ", '"\nmsgstr ""\n'),
    "srt": (f"1\n{TIMING.format(1)}\n", TAGGED, "\n"),
    "vtt": (f"WEBVTT\n\n{TIMING.format(1)}\n", TAGGED, "\n"),
}
NESTED = {"html": "<div>", "markdown": "> ", "srt": "<b>", "vtt": "<b>"}


class Echo:
    """Stands for the model, so that only the format's own work is measured."""

    def languages(self, source, target):
        return "en", "de"

    def translate(self, texts, align=False, **options):
        results = []
        for text, kept in ((each, ()) if isinstance(each, str) else each for each in texts):
            links = [word.span() * 2 for word in re.finditer(r"\w+", text)] if align else []
            results.append(Translation(text.swapcase(), 0.0, [], alignment=links, kept=list(kept)))
        return results


def check_catalogue(arguments: argparse.Namespace) -> None:
    original, emptied = polib.pofile(str(arguments.catalogue)), polib.pofile(str(arguments.catalogue))
    for entry in emptied:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    for model in arguments.model:
        translator = tolka.Translator(model, threads=arguments.threads)
        text, warnings = translate_text(translator, str(emptied), "po", target=arguments.target)
        translated, wanted, kept, added = polib.pofile(text), 0, 0, 0
        for entry in translated:
            pairs = zip((entry.msgid, entry.msgid_plural), entry.msgstr_plural.values() or [entry.msgstr], strict=False)
            for before, after in ([Counter(PLACEHOLDER.findall(each)) for each in pair] for pair in pairs):
                wanted, kept = wanted + before.total(), kept + (before & after).total()
                added += (after - before).total()
        known = [(new.msgstr, old.msgstr) for new, old in zip(translated, original, strict=True) if old.msgstr]
        chrf = sacrebleu.corpus_chrf([new for new, _ in known], [[old for _, old in known]]).score
        command = ["msgfmt", "--check", "--use-fuzzy", "-o", "-", "-"]
        checked = subprocess.run(command, input=text.encode(), stdout=subprocess.DEVNULL)
        print(
            f"{model}: {len(translated)} entries, {kept} of {wanted} placeholders kept and {added} added, "
            f"msgfmt {'fails' if checked.returncode else 'passes'}, {len(warnings)} warnings, "
            f"chrF {chrf:.1f} against the {len(known)} translations that were removed"
        )


def write(path: Path, layout: tuple[str, str, str], size: float) -> None:
    start, unit, end = layout
    with path.open("w", encoding="utf-8", errors="surrogateescape") as stream:
        written = stream.write(start)
        for number in itertools.count(1):
            if (written := written + stream.write(unit.replace("{n}", str(number)))) >= size:
                break
        stream.write(end)


def measure(format: str, layout: tuple[str, str, str], size: float, model: str | None) -> tuple[float, float, str]:
    """Processor seconds, the growth of peak memory in MB, and the refusal if there is one."""
    translator, refusal = tolka.Translator(model, threads=1) if model else Echo(), ""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in"), Path(folder, "out")
        write(source, FILES[format], 1)
        translate_document(translator, source, output, format=format, beam=1)
        write(source, layout, size)
        started, memory = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        try:
            translate_document(translator, source, output, format=format, beam=1)
        except tolka.TolkaError as error:
            refusal = str(error).replace(str(source), "FILE")
        return (
            time.process_time() - started,
            (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1e3,
            refusal,
        )


def check_growth(arguments: argparse.Namespace) -> None:
    cases = {}
    for format in arguments.formats:
        for shape, layouts, size in ("file", FILES, arguments.megabytes), ("line", LINES, arguments.line_megabytes):
            for megabytes in size / 10, size:
                cases[format, f"{megabytes:g} MB {shape}"] = (layouts[format], megabytes * 1e6)
        limit = MAX_LINE_BYTES if format == "text" else MAX_BYTES
        cases[format, "too large"] = (("", "word " * 1000, ""), limit + 1)
        cases[format, "not UTF-8"] = ((FILES[format][0] + "\udcff", FILES[format][1], ""), 1e6)
        if format in NESTED:
            cases[format, "too deep"] = ((LINES[format][0], NESTED[format] * MAX_DEPTH, "word\n"), 1e6)
    context = multiprocessing.get_context("spawn")  # A new process for each, so that peak memory is its own.
    with ProcessPoolExecutor(arguments.processes, context, max_tasks_per_child=1) as pool:
        futures = {name: pool.submit(measure, name[0], *case, arguments.model) for name, case in cases.items()}
        for (format, case), future in futures.items():
            seconds, memory, refusal = future.result()
            print(f"{format:9}{case:14}{seconds:7.2f} s{memory:6.0f} MB  {refusal}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    catalogue = commands.add_parser("catalogue", help="placeholders, msgfmt and chrF; needs GNU gettext")
    catalogue.add_argument("catalogue", type=Path, help="a PO file, whose translations are removed first")
    catalogue.add_argument("-m", "--model", action="append", required=True, help="repeat to measure several")
    catalogue.add_argument("--to", dest="target")
    catalogue.add_argument("--threads", type=int)
    catalogue.set_defaults(run=check_catalogue)
    growth = commands.add_parser("growth", help="each format at a size and at a tenth of it, and its refusals")
    growth.add_argument("-m", "--model", help="one with a single language pair (default: a stand-in that echoes)")
    growth.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    growth.add_argument("--megabytes", type=float, default=50)
    growth.add_argument("--line-megabytes", type=float, default=1)
    growth.add_argument("--processes", type=int, default=2)
    growth.set_defaults(run=check_growth)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
