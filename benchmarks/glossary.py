"""Terms used, BLEU and speed with and without a glossary.

The terms file has a JSON object for each line of the source: its source terms and their translations. The text is
translated twice over: a line a call, each with its own terms; and in one call, with all terms as one glossary.
"""

import argparse
import json
import re
import time
from collections.abc import Callable
from pathlib import Path

import sacrebleu

import tolka
from tolka.text.lines import read_lines
from tolka.translation.glossary import load_glossary


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("terms", type=Path, help="JSON Lines")
    parser.add_argument("-m", "--model", default="google-t5/t5-small")
    parser.add_argument("--languages", nargs=2, default=["en", "de"])
    parser.add_argument("--lines", type=int, help="use only the first N")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts")
    parser.add_argument("--cpu-time", action="store_true", help="in place of wall time, for a busy machine")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    files = arguments.source, arguments.reference, arguments.terms
    sources, references, rows = (list(read_lines(path))[: arguments.lines] for path in files)
    own_terms = [json.loads(row) for row in rows]
    all_terms = load_glossary({source: target for terms in reversed(own_terms) for source, target in terms.items()})
    translator = tolka.Translator(arguments.model, threads=arguments.threads)
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    def translate(texts: list[str], glossary: object = None) -> list[str]:
        return [each.text for each in translator.translate(texts, *arguments.languages, glossary=glossary)]

    def measure(name: str, run: Callable[[], list[str]], wanted: list[list[str]]) -> None:
        seconds = float("inf")
        for _ in range(arguments.rounds):
            started = clock()
            outputs = run()
            seconds = min(seconds, clock() - started)
        pairs = [(re.escape(term), output) for terms, output in zip(wanted, outputs, strict=True) for term in terms]
        used, exact = (
            sum(bool(re.search(form.format(term), output, re.IGNORECASE)) for term, output in pairs) / len(pairs)
            for form in (r"(?<!\w){}", r"(?<!\w){}(?!\w)")
        )
        bleu = sacrebleu.corpus_bleu(outputs, [references]).score
        print(f"{name:30}{used:8.1%}{exact:13.1%}{bleu:7.2f}{len(sources) / seconds:16.1f}", flush=True)

    translate(sources[:40], all_terms)  # Compiles, and loads what is loaded on first use.
    print(f"{'':30}{'used':>8}{'uninflected':>13}{'BLEU':>7}{'lines a second':>16}")
    wanted = [list(terms.values()) for terms in own_terms]
    measure("a line a call", lambda: [translate([each])[0] for each in sources], wanted)
    paired = list(zip(sources, own_terms, strict=True))
    measure("  with its own terms", lambda: [translate([each], terms)[0] for each, terms in paired], wanted)
    wanted = [[term.target for term in all_terms.find(each)] for each in sources]
    measure("one call", lambda: translate(sources), wanted)
    measure(f"  with all {len(all_terms):,} terms", lambda: translate(sources, all_terms), wanted)


if __name__ == "__main__":
    main()
