"""Counts the lines of a file that transformers or CTranslate2 translates exactly as tolka does in float32."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from oracles import CTranslate2, Marks, Transformers, our_logits

import tolka
from tolka.store.load import load_model

LONGEST, BATCH = 200, 25


def is_imported(model):
    """Those are compared in raw mode, because the other libraries do not keep the unknown piece out."""
    return model.family != "tolka"


def with_transformers(folder, ours, languages, sentences, beam):
    theirs, found, largest = Transformers(folder, *languages), [], 0.0
    for start in range(0, len(sentences), BATCH):
        batch = sentences[start : start + BATCH]
        rows, _ = theirs.generate(batch, num_beams=beam, max_length=LONGEST + 1)
        found += [row[1:] for row in rows]
        source, target = theirs.marks.encode(batch[:1]).input_ids[0], rows[0][:-1]
        largest = max(largest, np.abs(our_logits(ours, source, target) - theirs.logits(source, target)).max())
    print(f"largest logit difference, on every {BATCH}th line: {largest:.1e}")
    return found


def with_ctranslate2(folder, ours, languages, sentences, beam):
    tasks = json.loads((ours.folder / "config.json").read_text()).get("task_specific_params")
    theirs = CTranslate2(folder, Marks(folder, *languages, tasks))
    lengths = {"min_decoding_length": 0 if is_imported(ours) else 1, "max_decoding_length": LONGEST}
    found = theirs.translate(sentences, beam_size=beam, max_batch_size=BATCH, **lengths)
    return [[token for token in map(ours.target_tokenizer.token, pieces) if token is not None] for pieces in found]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one that translates English to German, with no forced language mark")
    parser.add_argument("file", type=Path)
    parser.add_argument("--export", choices=["hf", "ctranslate2"], help="by default transformers loads MODEL itself")
    parser.add_argument("--beam", type=int, default=1)
    parser.add_argument("--lines", type=int)
    arguments = parser.parse_args()
    sentences = sorted(arguments.file.read_text("utf-8").removesuffix("\n").split("\n")[: arguments.lines], key=len)
    ours = load_model(arguments.model)
    translator = tolka.Translator(ours, precision="float32", threads=1)
    languages = translator.languages("en", "de")
    options = {"split": False, "raw": is_imported(ours), "beam": arguments.beam, "max_length": LONGEST}
    expected = translator.translate(sentences, *languages, **options)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.export:
            tolka.export(arguments.model, arguments.export, scratch)
        translate = with_ctranslate2 if arguments.export == "ctranslate2" else with_transformers
        found = translate(scratch if arguments.export else ours.folder, ours, languages, sentences, arguments.beam)
    pairs = [(result.text, ours.target_tokenizer.decode(ids)) for result, ids in zip(expected, found, strict=True)]
    different = [pair for pair in pairs if pair[0] != pair[1]]
    for our_text, their_text in different:
        print(f"tolka:  {our_text}\ntheirs: {their_text}")
    print(f"{len(pairs) - len(different):,} of {len(pairs):,} lines are identical")


if __name__ == "__main__":
    main()
