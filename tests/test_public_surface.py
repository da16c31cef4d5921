"""Released names and signatures must keep working, and light imports must stay light.

After adding to the API, run this file as a script to update public_surface.txt. A line may gain
keyword arguments with defaults; nothing in it may be removed or renamed.
"""

import dataclasses
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from langevin_ppl.cli import app

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = ["", ".inference", ".models", ".optimize", ".regression", ".report", ".svm", ".tables"]
PROTOCOL = ("set_fit_request", "set_score_request")


def signature(function):
    def plain(parameter):
        default = parameter.default
        default = default.__name__ if inspect.isfunction(default) else default
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature(map(plain, inspect.signature(function).parameters.values())))


def describe(name, value):
    if not inspect.isclass(value):
        return [name + signature(value)]
    if issubclass(value, Exception):
        return [f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"]
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value)]
        lines = [f"{name}: {', '.join(field for field in fields if field[0] != '_')}"]
    else:
        lines = [name + signature(value)]
    bases = (x for x in reversed(value.__mro__) if x is value or dataclasses.is_dataclass(x))
    members = {attribute: member for base in bases for attribute, member in vars(base).items()}
    for attribute, member in sorted(members.items()):
        if attribute[0] != "_" and attribute not in PROTOCOL:
            if inspect.isfunction(member):
                lines.append(f"{name}.{attribute}{signature(member)}")
            elif isinstance(member, property):
                lines.append(f"{name}.{attribute}")
    return lines


def surface():
    lines, seen = [], set()
    for suffix in MODULES:
        module = importlib.import_module("langevin_ppl" + suffix)
        for name in sorted(set(module.__all__) - seen):
            lines += describe(f"{suffix}.{name}".lstrip("."), getattr(module, name))
        seen |= set(module.__all__)
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        options = (option for p in command.params for option in (*p.opts, *p.secondary_opts))
        lines.append(f"langevin-ppl {name} {' '.join(options)}")
    return lines


def test_names_and_signatures():
    assert surface() == PINNED.read_text("utf-8").splitlines()


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import langevin_ppl", ["jax", "numpy"]),
        ("from langevin_ppl import Langevin", ["arviz", "arviz_stats", "cvxpy", "matplotlib"]),
        ("from langevin_ppl.svm import DualSVC", ["jax"]),
    ],
)
def test_imports_are_lazy(statement, absent):
    check = f"{statement}; import sys; assert not set({absent}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", "utf-8")
