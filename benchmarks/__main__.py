"""Measures the figures in the docs. benchmarks/README.md has the groups and the samplers."""

import argparse
import os
import platform
import sys
from importlib import import_module, metadata
from pathlib import Path

import langevin_ppl
from benchmarks import accuracy, calibration, speed, targets
from benchmarks.jobs import cell, print_table
from benchmarks.samplers import SAMPLERS
from benchmarks.targets import simulated

COMMANDS = {"accuracy": accuracy, "calibration": calibration, "speed": speed}
OTHER_SPEEDS = ["svm", "sgd", "command", "many"]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1")
    return int(text)


def seeds(text: str) -> range:
    if not (found := range(*map(int, text.split(":")))):
        raise argparse.ArgumentTypeError(f"{text} holds no seed")
    return found


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        form = argparse.RawDescriptionHelpFormatter
        add = commands.add_parser(
            name, description=module.__doc__, formatter_class=form
        ).add_argument
        calibrated = {x: None for case in simulated.MODELS.values() for x in case.samplers}
        samplers, usual = (calibrated, None) if module is calibration else (SAMPLERS, range(3))
        add("names", nargs="*", metavar="NAME", help="targets, or groups of them")
        add("--list", action="store_true", help="name the groups and their targets")
        add(
            "--samplers",
            nargs="+",
            choices=list(samplers),
            metavar="NAME",
            help=", ".join(samplers),
        )
        add("--seeds", type=seeds, default=usual, help="how many, or FIRST:END")
        add(
            "--journal",
            type=Path,
            metavar="FILE",
            help="add runs here, and report those it has too",
        )
        add("--resume", action="store_true", help="skip the runs that the journal has")
        for option in ("--target-ess", "--max-steps"):
            add(option, type=count, metavar="N", help="for sample_posterior and regress")
        for option in ("--chains", "--warmup", "--draws"):
            add(option, type=count, metavar="N", help="for runs of a fixed length")
        if module is accuracy:
            add("--store", action="store_true", help="replace the stored answer by a long run's")
        if module is speed:
            add("--limit", type=float, default=600, help="CPU seconds for a call (default: 600)")
            add("--one-core", action="store_true", help="pin each run to a core")
            add("--second-call", action="store_true", help="call again, with new data")
            add("--equal-ess", action="store_true", help="run peers again, for the target ESS")
            add("--profile", action="store_true", help="list compiled programs and host stages")
            add(
                "--csv", type=Path, metavar="FILE", help="write all rows here, and a picture beside"
            )
    return parser


def list_targets(command: str) -> None:
    is_own = command == "calibration"
    groups = calibration.GROUPS if is_own else {x: targets.members(x) for x in targets.GROUPS}
    for group, names in groups.items():
        print(f"{group}: {', '.join(names)}")


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.list:
        list_targets(options.command)
        return 0
    if not options.names:
        parser.error("name a target or a group; --list shows them")
    if "POSTERIORDB" in os.environ:
        os.environ["POSTERIORDB"] = os.path.abspath(os.environ["POSTERIORDB"])
    versions = [f"{x} {metadata.version(x)}" for x in ("jax", "numpyro")]
    machine = f"{os.cpu_count()} cores of {platform.machine()}, Python {platform.python_version()}"
    print(Path(langevin_ppl.__file__).parent, machine, *versions, sep=", ")
    for name in OTHER_SPEEDS * (options.command == "speed"):
        if name in options.names:
            options.names.remove(name)
            rows = []
            for row in getattr(import_module("benchmarks.other_speeds"), name)(len(options.seeds)):
                rows.append(row)
                print(*(f"{key} {cell(x)}" for key, x in row.items()), sep="; ", flush=True)
            print_table(rows)
    return COMMANDS[options.command].main(options) if options.names else 0


if __name__ == "__main__":
    sys.exit(main())
