"""Make a model smaller and faster, and measure what that costs."""

import argparse

import tolka
from tolka.cli.options import MODEL_HELP, add_corpus, add_languages, add_settings, add_threads


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no option but -m and -o, the model is only rounded to INT8."
    parser.add_argument("-m", "--model", required=True, help=MODEL_HELP)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new folder for the result")
    add_corpus(parser, "--train", "for a student or for pruning", required=False)
    parser.add_argument("--source-text", metavar="FILE", help="sources without references, to learn from as well")
    add_corpus(parser, "--dev", "to measure on (default: held out, or a built-in text)", required=False)
    add_languages(parser)
    parser.add_argument("--student", metavar="PRESET", help="distil into a new model: tiny, small, base or big")
    parser.add_argument(
        "--distil",
        nargs="+",
        metavar="KIND",
        help="any of sequence, word and layers, or none (default: sequence for a student, word for pruning)",
    )
    parser.add_argument("--prune-heads", type=float, default=0.0, metavar="FRACTION", help="of heads to remove")
    parser.add_argument("--prune-units", type=float, default=0.0, metavar="FRACTION", help="of feed-forward units")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, metavar="N", help="wall time for the whole command")
    length.add_argument("--steps", type=int, metavar="N", help="of each training (default: until dev stops improving)")
    add_settings(parser, "training settings, such as model.decoder.layers=1 for the student")
    parser.add_argument("--floor", type=float, metavar="FRACTION", help="of the BLEU to keep, or fail (default: 0.9)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in DIR; give the same arguments")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument(
        "--device", default="auto", metavar="D", help="for the teacher and for training (default: auto)"
    )
    add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    options = {name: value for name, value in vars(arguments).items() if name != "run"}
    options["settings"] = dict(arguments.settings)
    try:
        result = tolka.compress(**options)
    except tolka.QualityError as error:
        _print(error.result)
        raise
    _print(result)


def _print(result: "tolka.CompressionResult") -> None:
    before, after = result.before, result.after
    print(f"{'':8}{'BLEU':>8}{'chrF':>8}{'parameters':>13}{'size MB':>10}{'sentences/s':>13}")
    for name, each in (("before", before), ("after", after)):
        size = f"{each.parameters:13,}{each.stored_bytes / 1e6:10,.2f}"
        print(f"{name:8}{each.bleu:8.2f}{each.chrf:8.2f}{size}{each.sentences_per_second:13,.1f}")
    size = f"{after.parameters / before.parameters - 1:+13.1%}{after.stored_bytes / before.stored_bytes - 1:+10.1%}"
    speed = after.sentences_per_second / before.sentences_per_second
    print(f"{'change':8}{after.bleu - before.bleu:+8.2f}{after.chrf - before.chrf:+8.2f}{size}{speed:12.2f}x")
    against = "their references" if result.has_references else "the input model's translations in float32"
    print(f"\n{result.folder}: measured on {result.sentences:,} sentences, against {against}")
    errors, wide = result.layer_errors, result.wide_layers
    worst = max((error for name, error in errors.items() if name not in wide), default=0.0)
    print(
        f"INT8: {len(errors) - len(wide)} of {len(errors)} matrices, the worst {worst:.1%} off; "
        f"agreement with float32 on {result.token_agreement:.1%} of tokens"
    )
