"""A digest of the code behind a verdict, so that a run can tell which earlier ones still hold."""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from oarlock.verify.case import name_in
from oarlock.verify.registry import rule_for
from oarlock.verify.settings import Settings

_HERE = Path(__file__).resolve().parent
_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_UNREAD = ("__pycache__", "include")
_NATIVE = {".so", ".dylib", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h"}
_VARIABLES = (
    "FLAGS_",
    "OARLOCK_",
    "TORCH",
    "PYTORCH_",
    "ATEN_",
    "NVIDIA_TF32",
    "CUBLAS_",
    "CUDNN_",
)
_LARGEST_READ = 1 << 24


@dataclass(frozen=True)
class Loaded:
    """The files that a worker took code from as it started, wherever they are."""

    shared: tuple[Path, ...] = ()
    """Every native library, such as a device's plugin, and the modules that `--import` brought."""
    by_rules: tuple[Path, ...] = ()
    """The modules that the user's rules brought."""


def module_files() -> set[Path]:
    """Those of the modules that this process has imported."""
    modules = (vars(x) for x in list(sys.modules.values()) if isinstance(x, type(sys)))
    return {Path(file) for names in modules if isinstance(file := names.get("__file__"), str)}


def library_files() -> set[Path]:
    """Those of the native libraries that this process has loaded, where the system tells."""
    with suppress(OSError):
        regions = (x.split(maxsplit=5) for x in Path("/proc/self/maps").read_bytes().splitlines())
        return {Path(os.fsdecode(x[5])) for x in regions if len(x) == 6 and b"x" in x[1]}
    return set()


def _digest(parts: Iterable[object]) -> str:
    return hashlib.blake2b(ascii(list(parts)).encode(), digest_size=8).hexdigest()


def _located(name: str) -> list[Path]:
    """The folders of a top-level package, or the file of a module. Nothing is imported."""
    with suppress(ImportError, ValueError):
        if spec := find_spec(name.partition(".")[0]):
            places = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
            return [Path(place).resolve() for place in places]
    return []


def _stamps(paths: Iterable[Path | os.DirEntry[str]]) -> Iterator[object]:
    """Sizes and times stand for contents: a framework's libraries take gigabytes."""
    for path in sorted(paths, key=os.fspath):
        with suppress(OSError):
            if not path.is_dir():
                status = path.stat()
                yield path.name, status.st_size, status.st_mtime_ns
            elif path.name not in _UNREAD and path.name[:1] != "." and Path(path) != _HERE:
                yield from _stamps(os.scandir(path))


def _contents(paths: Iterable[Path]) -> list[str]:
    """A user's library may be linked again, or get another name, each time that it is loaded."""
    found = set()
    for path in paths:
        with suppress(OSError):
            if path.stat().st_size > _LARGEST_READ or any(map(path.is_relative_to, _INSTALLED)):
                found.add(_digest(_stamps([path])))
            else:
                found.add(hashlib.blake2b(path.read_bytes()).hexdigest())
    return sorted(found)


def _imported(file: Path) -> Iterator[Path]:
    """The files of rules that `file` imports, and the user's own modules."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names, level = [alias.name for alias in node.names], 0
        elif isinstance(node, ast.ImportFrom):
            names, level = [f"{node.module or ''}.{alias.name}" for alias in node.names], node.level
        else:
            continue
        for name in names:
            parts = list(filter(None, name.split(".")))
            for root in file.parents[level - 1 : level] if level else _located(name):
                steps = parts if level else parts[1:]
                for path in (root.joinpath(*steps[:n]) for n in range(len(steps) + 1)):
                    yield from filter(_is_followed, (path.with_suffix(".py"), path / "__init__.py"))


def _is_followed(path: Path) -> bool:
    is_ours = path.is_relative_to(_HERE.parent)
    if is_ours or any(map(path.is_relative_to, _INSTALLED)):
        return path.parent == _HERE / "rules" and path.is_file()
    return path.is_file()


def _with_imports(file: Path) -> list[Path]:
    found = [file.resolve()]
    for path in found:
        with suppress(OSError, SyntaxError, ValueError):
            found += [other for other in dict.fromkeys(_imported(path)) if other not in found]
    return found


def _neighbours(module: str) -> Iterator[Path]:
    """A module's files, with the sources and libraries beside it that may be its kernels."""
    for place in [Path(module)] if module.endswith(".py") else _located(module):
        if place.is_file():
            yield from _with_imports(place)
            yield from (path for path in place.parent.iterdir() if path.suffix in _NATIVE)
        else:
            yield place


class Fingerprints:
    """Of the rule's file and those it imports, both frameworks, `--import` and the tester."""

    def __init__(self, settings: Settings, loaded: Loaded) -> None:
        frameworks = {settings.target, *["torch"] * (not settings.target_only)}
        paths = {path for name in frameworks for path in _located(name)}
        paths.update(path for module in settings.imports for path in _neighbours(module))
        flags = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
        tester = (path.read_bytes() for path in sorted(_HERE.glob("*.py")))
        self._shared = _digest([*_stamps(paths), *_contents(loaded.shared), *flags, *tester])
        # A rule may be registered by a function of another file than its own.
        own = (path for file in settings.rules for path in _with_imports(Path(file)))
        self._of_users = _contents({*own, *loaded.by_rules})
        self._by_file: dict[Path, str] = {}

    def of(self, line: str) -> str:
        if (rule := rule_for(name_in(line))) is None:
            return self._shared
        if rule.source not in self._by_file:
            texts = (path.read_bytes() for path in _with_imports(rule.source) if path.is_file())
            others = [] if rule.is_built_in else self._of_users
            self._by_file[rule.source] = _digest([self._shared, *texts, *others])
        return self._by_file[rule.source]
