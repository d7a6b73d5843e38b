"""Plain text: one line out for each line in, each with the line end that it had."""

from tolka.documents.contract import Translate, blocks


def translate(text: str, translate: Translate) -> str:
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    written = []
    for block in blocks(enumerate(lines, 1)):
        results = translate([line.removesuffix("\r") for _, line in block], lines=[number for number, _ in block])
        for (_, line), result in zip(block, results, strict=True):
            written.append(result.text.replace("\n", " ") + "\r" * line.endswith("\r"))  # A raw model can spell one.
    return "\n".join(written) + "\n" * text.endswith("\n")
