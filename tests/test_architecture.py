"""Imports follow the layer order and have no cycles, and the engine does no I/O."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

from bench.servers import ROOT

PACKAGE = "ocsvm_monitor"
LAYERS = [
    "cli",
    "demo",
    "daemon",
    "discovery",
    "replay",
    "storage",
    "mqtt",
    "history",
    "fault_classification",
    "engine",
    "detection",
    "alignment",
    "ingest",
    "config",
    "estimators",
    "numerics",
    "errors",
]

# Libraries without I/O, clocks or threads. The engine may import only these.
PURE_LIBRARIES = {
    *("__future__", "abc", "array", "bisect", "collections", "contextlib", "copy", "dataclasses"),
    *("enum", "fnmatch", "functools", "hashlib", "heapq", "itertools", "json", "math", "operator"),
    *("re", "statistics", "struct", "types", "typing", "datetime", "warnings", "weakref", "zlib"),
    *("msgspec", "numpy", "scipy", "sklearn", "sys.intern", PACKAGE),
}
# Modules of lower layers that read files.
FILE_READING_MODULES = (f"{PACKAGE}.history", f"{PACKAGE}.ingest.capture", f"{PACKAGE}.config.load")
IO_FUNCTIONS = {"open", "print", "input", "__import__"}
IO_METHODS = {"open", "read_text", "read_bytes", "write_text", "write_bytes", "tofile", "fromfile"}
CLOCK_METHODS = {"now", "utcnow", "today"}


def read_layer_modules(layer):
    """Yields (package name, path, source) for each module of `layer`."""
    paths = [*(ROOT / PACKAGE / layer).rglob("*.py"), *(ROOT / PACKAGE).glob(f"{layer}.py")]
    assert paths, f"{layer} has no modules"
    for path in paths:
        yield ".".join(path.parent.relative_to(ROOT).parts), path, path.read_text()


def find_imports(package, source):
    """Yields each qualified name that `source` imports, including inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def find_upward_imports(layer, package, source):
    higher_layers = [[PACKAGE, higher] for higher in LAYERS[: LAYERS.index(layer)]]
    return [name for name in find_imports(package, source) if name.split(".")[:2] in higher_layers]


def find_impurities(package, source):
    violations = [
        name
        for name in find_imports(package, source)
        if not {name, name.split(".")[0]} & PURE_LIBRARIES or name.startswith(FILE_READING_MODULES)
    ]
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in IO_FUNCTIONS:
                violations.append(name)
            case ast.Call(func=ast.Attribute(attr=name)) if name in IO_METHODS | CLOCK_METHODS:
                violations.append(name)
    return violations


def read_sources(directory):
    """Maps the name of each module under `directory` to its package name and its source."""
    sources = {}
    for path in (ROOT / directory).rglob("*.py"):
        package = ".".join(path.parent.relative_to(ROOT).parts)
        name = package if path.stem == "__init__" else f"{package}.{path.stem}"
        sources[name] = package, path.read_text()
    assert sources, f"{directory} has no modules"
    return sources


def find_import_cycle(sources):
    """The module names on one cycle, or an empty list. Lazy imports count too."""
    graph = {}
    for module, (package, source) in sources.items():
        names = find_imports(package, source)
        graph[module] = {name if name in sources else name.rpartition(".")[0] for name in names}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_every_package_is_listed_in_the_layer_order():
    packages = {path.parent.name for path in (ROOT / PACKAGE).glob("*/__init__.py")}
    assert packages <= set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_only_down(layer):
    for package, path, source in read_layer_modules(layer):
        assert not find_upward_imports(layer, package, source), path


def test_the_package_has_no_import_cycle():
    assert find_import_cycle(read_sources(PACKAGE)) == []


def test_benchmarks_do_not_import_tests():
    violations = [
        f"{module} imports {name}"
        for module, (package, source) in read_sources("bench").items()
        for name in find_imports(package, source)
        if name.split(".")[0] == "tests"
    ]
    assert violations == []


@pytest.mark.parametrize(
    "source",
    ["import p.a", "from p import a", "lazy from p.a import x", "def f():\n    from .a import x"],
)
def test_an_import_cycle_is_detected(source):
    sources = {"p.a": ("p", "from p.b import y"), "p.b": ("p", source)}
    assert set(find_import_cycle(sources)) == {"p.a", "p.b"}


@pytest.mark.parametrize("layer", ["engine", "detection", "alignment", "numerics"])
def test_the_engine_has_no_io_clock_or_threads(layer):
    for package, path, source in read_layer_modules(layer):
        assert not find_impurities(package, source), path


@pytest.mark.parametrize(
    "source",
    [
        "import ocsvm_monitor.daemon.main",
        "from ocsvm_monitor import cli",
        "def f():\n    from ..replay import readings",
    ],
)
def test_an_upward_import_is_detected(source):
    assert find_upward_imports("engine", f"{PACKAGE}.engine", source)


@pytest.mark.parametrize(
    "source",
    [
        "import time",
        "from threading import Lock",
        "open('f')",
        "path.read_text()",
        "datetime.now()",
    ],
)
def test_io_is_detected(source):
    assert find_impurities(f"{PACKAGE}.engine", source)
