"""Translate sentences with inline XML tags, and compare the tags and the words inside them with a reference's.

python benchmarks/markup.py google-t5/t5-small dev.en dev.de --from en --to de
"""

import argparse
import html
import re
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import sacrebleu

import tolka
from tolka.documents import translate_text


def tagged(line: str) -> list[tuple[str, str]] | None:
    """Each element's name and words, or None if the line is not well-formed."""
    try:
        root = ElementTree.fromstring(f"<line>{line}</line>")
    except ElementTree.ParseError:
        return None
    return [(element.tag, " ".join("".join(element.itertext()).split())) for element in root.iterfind(".//*")]


def untagged(line: str) -> str:
    return " ".join(html.unescape(re.sub("<[^>]*>", "", re.sub("</?(?:p|ul|li)>", " ", line))).split())


def names(line: str) -> Counter[str] | None:
    return None if (elements := tagged(line)) is None else Counter(name for name, _ in elements)


def matches(output: str, reference: str) -> tuple[int, int, int]:
    """The reference's elements; those whose words the output has somewhere; and those that it tags alike."""
    wanted = Counter(tagged(reference))
    words = {element: re.findall(rf"(?<!\w){re.escape(element[1])}(?!\w)", untagged(output)) for element in wanted}
    possible = sum(min(count, len(words[element])) for element, count in wanted.items())
    return wanted.total(), possible, (wanted & Counter(tagged(output))).total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("sources", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("--from", dest="source")
    parser.add_argument("--to", dest="target")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--limit", type=int, help="use only the first lines with tags")
    parser.add_argument("--output", type=Path, help="keep the translations")
    options = parser.parse_args()
    files = (path.read_text("utf-8").splitlines() for path in (options.sources, options.references))
    sources, references = zip(
        *[pair for pair in zip(*files, strict=True) if "<" in pair[0]][: options.limit], strict=True
    )
    translator = tolka.Translator(options.model, threads=options.threads)
    translator.translate("Warm up.", options.source, options.target, align=True)

    start = time.process_time()
    plain = [each.text for each in translator.translate(map(untagged, sources), options.source, options.target)]
    middle = time.process_time()
    page = "\n".join(f"<div>{line}</div>" for line in sources)
    page = translate_text(translator, page, "html", options.source, options.target).text
    end = time.process_time()
    outputs = [line.removeprefix("<div>").removesuffix("</div>") for line in page.split("\n")]
    if options.output:
        options.output.write_text("\n".join(outputs) + "\n", "utf-8")

    sound = sum(names(output) == names(source) is not None for output, source in zip(outputs, sources, strict=True))
    total, possible, right = map(sum, zip(*map(matches, outputs, references), strict=True))
    bleu = sacrebleu.BLEU(references=[[untagged(line) for line in references]])
    print(f"well-formed, with the source's tags: {sound} of {len(sources)}")
    print(f"BLEU without tags: {bleu.corpus_score([untagged(line) for line in outputs], None).score:.2f}")
    print(f"BLEU of the tag-free text: {bleu.corpus_score(plain, None).score:.2f}")
    print(f"tags on the reference's words: {right} of {total} ({right / total:.1%})")
    print(f"  where the translation has those words: {right} of {possible} ({right / max(possible, 1):.1%})")
    print(f"processor time: {end - middle:.1f} s with tags, {middle - start:.1f} s without")


if __name__ == "__main__":
    main()
