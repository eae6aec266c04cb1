"""The shape of the source: no circles, plain file names, and one meaning for each class name."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.helpers import ROOT

PACKAGES = {path.parent.name: path.parent for path in ROOT.glob("*/pelm*/__init__.py")}
MODULES = {
    ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in PACKAGES.values()
    for path in folder.rglob("*.py")
}


def nodes(module):
    return ast.walk(ast.parse(MODULES[module].read_text("utf-8")))


def imports_of(module):
    """Those inside functions and those for type checking count too."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: {name for name in imports_of(module) if name in MODULES} for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES) > 100


def test_files_are_named_for_things():
    gerunds = [module for module, path in MODULES.items() if path.stem.endswith("ing")]
    assert len(gerunds) <= 20, gerunds


@pytest.mark.parametrize("package", PACKAGES)
def test_a_class_name_has_one_meaning_in_a_package(package):
    places = defaultdict(list)
    for module in MODULES:
        if module.partition(".")[0] == package:
            for node in nodes(module):
                if isinstance(node, ast.ClassDef):
                    places[node.name.lstrip("_")].append(module)
    assert not {name: modules for name, modules in places.items() if len(modules) > 1}


def test_the_pages_modules_import_in_no_circle():
    files = list((ROOT / "firmware_bridge/pelm_bridge/http/page/static").glob("*.js"))
    imports = {file.name: re.findall(r'from "\./(\w+\.js)";', file.read_text(encoding="utf-8")) for file in files}
    assert list(TopologicalSorter(imports).static_order())[-1] == "main.js"
