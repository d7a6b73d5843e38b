"""Options that several commands share."""

import argparse
from typing import Any

import tolka

MODEL_HELP = "a tolka or Hugging Face folder, or a hub name"

# Options that are decoding settings of the same name: type, placeholder and help.
_SEARCH = {
    "beam": (int, "N", "beam size; 1 is greedy (default: the model's, or 4)"),
    "n_best": (int, "N", "give the N best translations, with scores (translate needs --jsonl)"),
    "stop": (str, "RULE", "when beam search ends: first, unlikely or never"),
    "min_length": (int, "N", "fewest tokens before the end mark"),
    "max_length": (int, "N", "most tokens, end mark included (default: by the source's length)"),
    "max_length_ratio": (float, "R", "without --max-length: allow R tokens for each source token (default: 3)"),
    "max_length_extra": (int, "N", "and N more (default: 10)"),
    "no_repeat_ngram": (int, "N", "never write the same N tokens twice"),
    "temperature": (float, "T", "sample, from probabilities raised to 1/T"),
    "top_k": (int, "K", "sample, among the K likeliest tokens"),
    "top_p": (float, "P", "sample, among the likeliest tokens that hold P of the probability"),
    "mbr": (int, "N", "draw N samples and keep the one that agrees best with the others"),
    "seed": (int, "N", "for sampling (default: 0)"),
}


def add_languages(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument("--from", dest="source", metavar="L", required=required, help="source language, such as en")
    parser.add_argument("--to", dest="target", metavar="L", required=required, help="target language, such as de")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="compute threads (default: all granted processors)")


def add_settings(parser: argparse.ArgumentParser, purpose: str) -> None:
    """The value is a list of names with their values."""
    parser.add_argument(
        "--set",
        dest="settings",
        type=_assignment,
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help=purpose,
    )


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value.strip()


def add_corpus(
    parser: argparse.ArgumentParser, option: str, purpose: str, *, required: bool = True, repeatable: bool = False
) -> None:
    """The value is a list of paths; a list of such lists if `repeatable`; None if the option is left out."""
    parser.add_argument(
        option,
        nargs="+",
        action="append" if repeatable else "store",
        metavar="FILE",
        required=required,
        help=f"pairs {purpose}: two aligned files, or one TSV, CSV, JSON Lines, TMX or PO file"
        + ("; repeat for several corpora" if repeatable else ""),
    )


def add_model(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "-m", "--model", action="append", required=required, help=f"{MODEL_HELP}; repeat for an ensemble"
    )
    add_languages(parser)
    parser.add_argument("--raw", action="store_true", help="the bare model and search, with no handling of text")
    add_engine(parser)


def add_engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--precision", metavar="P", help="default: int8, or bfloat16 on a GPU; float32 is exact")
    parser.add_argument("--device", default="auto", metavar="D", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--backend", default="auto", metavar="B", help="auto (default), cpu or torch, the reference")
    add_threads(parser)


def add_length_penalty(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--length-penalty", metavar="F", help="power (length^E) or gnmt (((5 + length) / 6)^E)")
    parser.add_argument("--length-exponent", type=float, metavar="E", help="0 leaves log-probabilities as they are")


def add_search(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-split", action="store_true", help="treat each line as one segment")
    parser.add_argument("--glossary", metavar="FILE", help="a TSV or CSV file of terms and their translations")
    group = parser.add_argument_group("search")
    for name, (kind, placeholder, purpose) in _SEARCH.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=placeholder, help=purpose)
    add_length_penalty(group)
    group.add_argument("--sample", action="store_const", const=True, help="draw tokens by their probability")
    group.add_argument("--prefix", default="", metavar="TEXT", help="start each translation with this")


def open_translator(arguments: argparse.Namespace) -> "tolka.Translator":
    return tolka.Translator(
        arguments.model,
        precision=arguments.precision,
        device=arguments.device,
        threads=arguments.threads,
        backend=arguments.backend,
    )


def translation_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("source", "target", "raw", "prefix", "glossary", "length_penalty", "length_exponent", "sample", *_SEARCH)
    return {"split": not arguments.no_split, **{name: getattr(arguments, name) for name in names}}
