"""Imports point one way: each package is a layer of its own."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
# A package, or a module at the top, may import only from those before it.
LAYERS = [
    *("errors", "options", "keywords", "signatures", "arrays", "kernels", "storage", "vocab", "engine"),
    *("tokenizers", "rows", "formats"),
    *("run_options", "record_options", "job", "output", "counting", "config", "runners", "jobs", "reports"),
    *("hf_datasets", "transforms", "pipelines", "cli", "__main__"),
]
ONLY_IN = {"apache_beam": {"runners", "transforms"}, "datasets": {"hf_datasets"}}

TREES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in sorted(SOURCE.glob("tokenmill/**/*.py"))
}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in TREES else node.module for name in names)


def part_of(module):
    return module.split(".")[1]


def is_allowed(module, other):
    if other.startswith("tokenmill."):
        return LAYERS.index(part_of(other)) <= LAYERS.index(part_of(module))
    return part_of(module) in ONLY_IN.get(other.partition(".")[0], {part_of(module)})


def test_no_module_imports_from_a_layer_above_it():
    edges = [(name, other) for name, tree in TREES.items() if name != "tokenmill" for other in imported(ast.walk(tree))]
    assert ("tokenmill.cli.main", "tokenmill.errors") in edges
    assert [edge for edge in edges if not is_allowed(*edge)] == []


@pytest.mark.parametrize(
    "edge",
    [
        ("tokenmill.formats.writing.shards", "tokenmill.cli.terminal"),
        ("tokenmill.engine.core", "tokenmill.tokenizers.base"),
        ("tokenmill.counting.build", "apache_beam.io"),
    ],
)
def test_the_rule_refuses(edge):
    assert not is_allowed(*edge)


def test_modules_form_no_cycle_as_they_load():
    TopologicalSorter({name: set(imported(tree.body)) for name, tree in TREES.items()}).prepare()


def test_importing_tokenmill_or_asking_for_help_loads_nothing_heavy():
    code = """
import sys
from tokenmill.cli.commands import COMMANDS
from tokenmill.cli.main import run

assert not any(run([name, "--help"]) for name in COMMANDS)
sys.exit(" ".join({"apache_beam", "datasets", "numba", "pandas", "pyarrow"} & sys.modules.keys()) or 0)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
