"""What the handling of text costs and gains. Times are the process's, on one thread.

plain      BLEU, time and warnings of a test set's lines, against the raw model
documents  BLEU over whole documents, translated line by line and as one paragraph each
growth     time for one line of growing length, of several kinds
"""

import argparse
import re
import time
from collections import Counter
from itertools import groupby
from pathlib import Path

import tolka
from tolka.evaluation import bleu_metric
from tolka.text.lines import read_lines

LINES = {
    "sentences": "The dog sees a cat. ",
    "no full stop": "a small dog sees the cat and runs to a big red house now, ",
    "no space": "abcdefghij",
    "spans": "The <b>dog</b> sees %s at https://example.org 😀 with Dvořák. ",
    "capitals": "THE DOG SEES A CAT ",
    "unclosed": '{a <b c="d `e %( [f] a@ 1, x.y/ ',
}


def timed(translator, texts, **options):
    started = time.process_time()
    results = translator.translate(texts, **options)
    return time.process_time() - started, results


def plain(translator, sources, references, arguments, options):
    bleu, seconds, results = bleu_metric(arguments.target, references), {False: [], True: []}, {}
    for _ in range(arguments.repeats):
        for raw in seconds:
            taken, results[raw] = timed(translator, sources, raw=raw, **options)
            seconds[raw].append(taken)
    for raw, found in results.items():
        score = bleu.corpus_score([each.text for each in found], [references]).score
        print(f"{'raw' if raw else 'default':8} BLEU {score:.2f}  {len(sources) / min(seconds[raw]):.1f} lines/s")
    kinds = Counter(
        re.sub(r"'.*'|\".*\"|\S*\d\S*", "…", warning) for each in results[False] for warning in each.warnings
    )
    for kind, count in kinds.most_common():
        print(f"{count / len(sources):7.2%} {kind}")


def documents(translator, sources, references, arguments, options):
    ids = list(read_lines(arguments.ids))

    def joined(texts):
        return [
            " ".join(text for _, text in group)
            for _, group in groupby(zip(ids, texts, strict=False), lambda pair: pair[0])
        ]

    by_line = joined(each.text for each in translator.translate(sources, **options))
    whole = [each.text for each in translator.translate(joined(sources), **options)]
    for name, texts in ("line by line", by_line), ("as paragraphs", whole):
        score = bleu_metric(arguments.target, references).corpus_score(texts, [joined(references)]).score
        print(f"{name:14} BLEU {score:.2f} over {len(texts)} documents")


def growth(translator, options):
    for kind, unit in LINES.items():
        seconds = [timed(translator, unit * (size // len(unit)), **options)[0] for size in (2**16, 2**18, 2**20)]
        print(
            f"{kind:13}",
            "  ".join(f"{size}: {each:.2f} s" for size, each in zip(("64 kB", "256 kB", "1 MB"), seconds, strict=True)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["plain", "documents", "growth"])
    parser.add_argument("model")
    parser.add_argument("test", type=Path, nargs="*", help="sources and references")
    parser.add_argument("--to", dest="target", default="de")
    parser.add_argument("--ids", type=Path, help="each line's document")
    parser.add_argument("--lines", type=int, help="only the first so many")
    parser.add_argument("--beam", type=int)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    arguments = parser.parse_args()
    translator, options = (
        tolka.Translator(arguments.model, threads=1),
        {"target": arguments.target, "beam": arguments.beam},
    )
    translator.translate("Ready, {name} <b>now</b>.", **options)  # Loads the kernels and finds the stand-ins.
    if arguments.measure == "growth":
        return growth(translator, options)
    sources, references = (list(read_lines(path))[: arguments.lines] for path in arguments.test)
    return {"plain": plain, "documents": documents}[arguments.measure](
        translator, sources, references, arguments, options
    )


if __name__ == "__main__":
    main()
