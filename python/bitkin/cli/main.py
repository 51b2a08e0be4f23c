"""Parses the command line and runs one subcommand."""

import argparse
from collections.abc import Sequence

from bitkin.cli import demo


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="bitkin", description="Similarity search by hashing.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help=demo.__doc__, description=demo.__doc__).set_defaults(
        run=demo.run
    )
    try:
        parser.parse_args(argv).run()
    except KeyboardInterrupt:
        return 130
    return 0
