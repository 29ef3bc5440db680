"""What each Python process of `oarlock run` does first: it waits for PyTorch to be imported.

Importing PyTorch here would be too early, since programs set its environment variables first.
The interpreter may be any that the program starts, so this uses only the standard library.
"""

import atexit
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any


class _AfterTorch:
    """A finder that has the others find `torch`, and adds a step to the end of its import."""

    is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            _install()

        spec.loader.exec_module = exec_module
        return spec


def _install() -> None:
    try:
        run = importlib.import_module("oarlock.torch.run")
    except ImportError as error:
        print(f"oarlock: {sys.executable} runs without Oarlock: {error}", file=sys.stderr)
    else:
        run.install()


def _say_if_idle() -> None:
    run = sys.modules.get("oarlock.torch.run")
    if os.environ.get("OARLOCK_RUN_PID") == str(os.getpid()) and not (run and run.report()):
        print("oarlock: the main process called no torch.nn.Module", file=sys.stderr)


sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
sys.meta_path.insert(0, _AfterTorch())
atexit.register(_say_if_idle)

if importlib.machinery.PathFinder.find_spec(__name__):  # the one that this file has hidden
    del sys.modules[__name__]
    importlib.import_module(__name__)
