"""Time bitkin beside its peers, in one run and on the same threads. Prints Markdown tables."""

import argparse
import pkgutil
from importlib import import_module

import bitkin
from bench import cases
from bench.harness import Bench, available_cpus


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("cases", nargs="+", choices=names, metavar="CASE", help=", ".join(names))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument(
        "--data",
        nargs="+",
        default=[],
        help="in place of a case's own sets: names of .npz files in $BITKIN_DATA, or paths of "
        ".npz or ann-benchmarks HDF5 files",
    )
    parser.add_argument("--only", default="", help="time only the rows whose label holds this text")
    arguments = parser.parse_args()
    if not all(1 <= n <= len(available_cpus()) for n in arguments.threads):
        parser.error(f"--threads must be from 1 to {len(available_cpus())} on this machine")
    for name in arguments.cases:
        case = import_module(f"bench.cases.{name}")
        print(f"\n## {case.__doc__} ({bitkin.simd()})")
        case.run(Bench(arguments.threads, arguments.data, arguments.only))


if __name__ == "__main__":
    main()
