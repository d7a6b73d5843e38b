"""Time tolka and CTranslate2 in turn on the same lines, from text to text. Linux only.

CTranslate2 first tries its thread and batch settings on a sample, and runs with the fastest.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import sacrebleu
from convert import add_model_arguments, convert_for_peer

import tolka
from tolka.hardware import resolve_threads
from tolka.text.lines import read_lines

Job = dict[str, Any]
PEER = "CTranslate2"
PEER_BATCH_TOKENS = (256, 512, 1024, 2048, 4096)
AVX2 = {
    **{"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2"},
    **{"CT2_FORCE_CPU_ISA": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path, nargs="?", help="for BLEU")
    add_model_arguments(parser)
    parser.add_argument("--lines", type=int, help="use only the first N")
    parser.add_argument("--beam", type=int, default=4)
    parser.add_argument("--single", action="store_true", help="one line a call")
    parser.add_argument("--raw", action="store_true", help="the bare model, with its own generation settings")
    parser.add_argument("--length", type=int, help="make every output this many tokens, for random weights")
    parser.add_argument("--avx2", action="store_true", help="hold both systems to AVX2")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tokenize", default="13a", help="BLEU's tokeniser")
    parser.add_argument("--sample", type=int, default=400, help="lines on which CTranslate2 tries its settings")
    parser.add_argument("--rounds", type=int, default=2, help="each system's fastest round counts")
    return parser.parse_args()


def run(job: Job, texts: list[str]) -> dict[str, Any]:
    command = [sys.executable, str(Path(__file__).with_name("contender.py"))]
    request, environment = json.dumps({**job, "texts": texts}), os.environ | job["environment"]
    return json.loads(subprocess.check_output(command, input=request, env=environment, text=True))


def search_options(arguments: argparse.Namespace) -> tuple[Job, Job]:
    """The same search in tolka's words and in CTranslate2's."""
    ours = {"target": arguments.target, "beam": arguments.beam, "raw": arguments.raw}
    if arguments.length:
        ours |= {"min_length": arguments.length - 1, "max_length": arguments.length}
    decoding = tolka.info(arguments.model).decoding | ours
    theirs = {
        "beam_size": arguments.beam,
        "length_penalty": decoding["length_exponent"],
        "no_repeat_ngram_size": decoding["no_repeat_ngram"],
        "min_decoding_length": max(1, decoding["min_length"]),
    }
    if decoding["max_length"] and (arguments.raw or arguments.length):
        theirs["max_decoding_length"] = decoding["max_length"]
    return ours, theirs


def fastest_peer(base: Job, threads: int, sample: list[str]) -> Job:
    """Tune one setting after another: the matrix library, the threads, then the batch size."""
    layouts = [
        {"workers": workers, "threads": each}
        for workers, each in dict.fromkeys([(threads, 1), (max(1, threads // 2), min(2, threads)), (1, threads)])
    ]
    if base["single"]:
        layouts = [{"workers": 1, "threads": each} for each in {1, min(4, threads), threads}]
    libraries = [
        {"environment": base["environment"] | {"CT2_USE_MKL": mkl, "CT2_USE_EXPERIMENTAL_PACKED_GEMM": mkl}}
        for mkl in "01"
    ]
    batches = [
        {"options": base["options"] | {"batch_type": "tokens", "max_batch_size": size}} for size in PEER_BATCH_TOKENS
    ]
    best = base | layouts[0] | libraries[0] | batches[2]
    # The libraries differ severalfold, so a part of the sample tells them apart.
    for choices, texts in ((libraries, sample[:: 1 if base["single"] else 4]), (layouts, sample), (batches, sample)):
        if choices is not batches or not base["single"]:
            best = min((best | choice for choice in choices), key=lambda job, texts=texts: run(job, texts)["seconds"])
    return best


def report(results: dict[str, dict[str, Any]], references: list[str] | None, tokenize: str) -> None:
    print(f"{'':22}{'lines/s':>10}{'ratio':>8}{'BLEU':>8}{'peak MB':>9}")
    for name, result in results.items():
        outputs, seconds = result["outputs"], result["seconds"]
        bleu = sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenize, force=True) if references else None
        score, ratio = f"{bleu.score:.2f}" if bleu else "", results[PEER]["seconds"] / seconds
        print(f"{name:22}{len(outputs) / seconds:10.2f}{ratio:7.2f}x{score:>8}{result['megabytes']:9.0f}")


def main() -> None:
    arguments = parse_arguments()
    texts = list(read_lines(arguments.source))[: arguments.lines]
    references = list(read_lines(arguments.reference))[: arguments.lines] if arguments.reference else None
    convert_for_peer(arguments.model, arguments.peer_folder)
    threads, (ours, theirs) = resolve_threads(arguments.threads), search_options(arguments)
    common = {"single": arguments.single, "environment": AVX2 if arguments.avx2 else {}}
    peer = {"system": PEER, "model": str(arguments.peer_folder), "prefix": arguments.peer_prefix, "options": theirs}
    peer = fastest_peer(common | peer, threads, texts[:: max(1, len(texts) // arguments.sample)])
    print(f"{PEER} runs with", {name: peer[name] for name in ("workers", "threads", "options", "environment")})
    default = common | {"system": "tolka", "model": arguments.model, "threads": threads, "options": ours}
    run(default, texts[:1])  # Compiles the kernels and packs the weights, as converting does for the peer.
    jobs = {PEER: peer, "tolka": default}
    rounds = [{name: run(job, texts) for name, job in jobs.items()} for _ in range(arguments.rounds)]
    fastest = {name: min((each[name] for each in rounds), key=lambda result: result["seconds"]) for name in jobs}
    report(fastest, references, arguments.tokenize)


if __name__ == "__main__":
    main()
