"""Time whole processes that translate one sentence, with warm caches: tolka, and a minimal CTranslate2 script."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

from convert import add_model_arguments, convert_for_peer

SENTENCE = "The meeting was moved to Thursday because the train was late."


def seconds_of(command: list[object]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    convert_for_peer(arguments.model, arguments.peer_folder)
    target = ["--to", arguments.target] if arguments.target else []
    commands: dict[str, list[object]] = {
        "CTranslate2": [Path(__file__).with_name("peer.py"), arguments.peer_folder, arguments.peer_prefix, SENTENCE],
        "tolka translate": ["-m", "tolka", "translate", "-m", arguments.model, *target, SENTENCE],
        "tolka --help": ["-m", "tolka", "--help"],
    }
    _, *rounds = [{name: seconds_of(each) for name, each in commands.items()} for _ in range(1 + arguments.rounds)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in commands}
    for name, seconds in medians.items():
        print(f"{name:18}{seconds:6.3f} s{seconds / medians['CTranslate2']:7.2f}x")


if __name__ == "__main__":
    main()
