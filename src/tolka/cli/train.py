"""Train a model on parallel text."""

import argparse

import tolka
from tolka.cli.options import MODEL_HELP, add_corpus, add_languages, add_settings, add_threads


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A corpus may name its own languages before its files: --train en:de a.tsv --train en:fr b.en b.fr"
    add_corpus(parser, "--train", "to learn from", repeatable=True)
    add_corpus(parser, "--dev", "that pick the best model (default: held out)", required=False, repeatable=True)
    add_languages(parser)
    parser.add_argument(
        "--weights",
        type=float,
        nargs="+",
        metavar="W",
        help="how often each --train's pairs are drawn (default: alike)",
    )
    parser.add_argument("--both-directions", action="store_true", help="learn each corpus in reverse too")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new folder for the model")
    parser.add_argument("--resume", action="store_true", help="go on with the run in DIR; give the same arguments")
    parser.add_argument("--init", metavar="MODEL", help=f"start from this model: {MODEL_HELP}")
    parser.add_argument("--preset", metavar="NAME", help="tiny, small, base or big (default: by corpus and time)")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, metavar="N", help="wall time for the whole command")
    length.add_argument("--steps", type=int, metavar="N", help="updates (default: until dev stops improving)")
    parser.add_argument("--config", metavar="FILE.toml", help="settings applied over the preset")
    add_settings(parser, "settings applied last, such as model.width=256")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument("--device", default="auto", metavar="D", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--devices", type=int, metavar="N", help="ranks to start on this machine, one for each GPU")
    add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    result = tolka.train(
        arguments.train,
        arguments.dev,
        arguments.source,
        arguments.target,
        arguments.output,
        weights=arguments.weights,
        both_directions=arguments.both_directions,
        init=arguments.init,
        resume=arguments.resume,
        preset=arguments.preset,
        minutes=arguments.minutes,
        steps=arguments.steps,
        config=arguments.config,
        settings=dict(arguments.settings),
        seed=arguments.seed,
        threads=arguments.threads,
        device=arguments.device,
        devices=arguments.devices,
        started=arguments.started,
    )
    from tolka.training.placement import launched_placement

    if not ((placement := launched_placement()) and placement.rank):
        print(f"{result.folder}: dev BLEU {result.dev_bleu:.2f} at step {result.best_step:,} of {result.steps:,}")
    if result.interrupted:
        raise KeyboardInterrupt
