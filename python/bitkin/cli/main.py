"""Parses the command line, runs one subcommand, and turns its failure into one line."""

import argparse
import errno
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

COMMANDS = {
    "build": "Index the rows of some files",
    "add": "Add the rows of some files to an index",
    "search": "Find the nearest rows for each query",
    "tune": "Set an index's recall, or measure it on your queries",
    "dedup": "List near-duplicate texts, photographs, vectors or hashes",
    "eval": "Compare indexes and hashers on your own file",
    "info": "Describe an index or a data file",
    "demo": "Index and search patches of two photographs",
}
# The library's messages name arguments as Python spells them, and these patterns respell them as
# options. A test raises a real error for each, so rewording a message cannot break one unnoticed.
FLAGS = {
    r"\b(names|header)=False": r"--no-\1",
    r"\bheader=True": "--header",
    r"\b(names|labels|columns|key|format|decimal|encoding|dtype|store)= ?": r"--\1 ",
    r"\bpass n_bits": "pass --bits",
    r"\buse upsert": "pass --replace; to give the rows new ids, pass --renumber",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _parser(words: Sequence[str]) -> Parser:
    parser = Parser(
        prog="bitkin",
        description="Similarity search built on hashing.",
        epilog="example:\n  bitkin build vectors.npy -o vectors.bitkin\n"
        "  bitkin search vectors.bitkin queries.npy -k 5",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=parser.formatter_class, allow_abbrev=False
        )
        if name in words[:1]:  # importing the other commands would only slow the start
            module = import_module(f"bitkin.cli.{name}")
            command.description, command.epilog = module.__doc__, f"example:\n{module.EXAMPLE}"
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError) and error.errno == errno.EBADF:
        return "standard output is closed, so the results cannot be written"
    message = str(error.args[0] if isinstance(error, KeyError) else error) or "out of memory"
    for argument, flag in FLAGS.items():
        message = re.sub(argument, flag, message)
    return " ".join(message.splitlines())


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    # Python has None for a closed stream. Results must then fail to be written; messages need not.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    arguments = _parser(words).parse_args(words)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as with `| head`
        return 128 + signal.SIGPIPE
    except (ValueError, TypeError, KeyError, OSError, MemoryError, ImportError) as error:
        print(f"bitkin: {_one_line(error)}", file=sys.stderr)
        return 1
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # the exit would flush again, and print a traceback
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
