"""Write a small English-German corpus for a first training run."""

import argparse

import tolka


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new folder for the corpus")


def run(arguments: argparse.Namespace) -> None:
    tolka.write_toy_corpus(arguments.output)
    print(f"{arguments.output}: train, dev and test, each as .en and .de")
