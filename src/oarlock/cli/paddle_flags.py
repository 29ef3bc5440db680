"""PaddleAPITest's flags, as options of `oarlock verify`. Each is honoured, or refused and why."""

import glob
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any

import typer

_SWITCHES = {
    "accuracy": "Compare, as is the default.",
    "accuracy_stable": "--stable",
    "paddle_only": "Run without comparing. It needs no rule.",
    "bitwise_alignment": "--atol 0 --rtol 0",
    "test_amp": "--amp",
    "test_cpu": "--device cpu",
    "use_gpu_mode": "Run the target and the reference on the GPU.",
    "use_gpu_cache_mode": "--use_gpu_mode",
    "exit_on_error": "--fail-fast",
    "generate_failed_tests": "--shrink, as is the default.",
    "show_runtime_status": "Show the progress, as is the default.",
    "test_backward": "Gradients are always compared.",
    "use_cached_numpy": "A line has the same values in every run anyway.",
}
_VALUES: dict[str, tuple[type, str]] = {
    "api_config": (str, "--case"),
    "api_config_file": (str, "A file of calls."),
    "api_config_file_pattern": (str, "Globs, separated by commas."),
    "log_dir": (str, "--out"),
    "atol": (float, "A fixed absolute tolerance: 0.01 if only --rtol is given."),
    "rtol": (float, "A fixed relative tolerance: 0.01 if only --atol is given."),
    "random_seed": (int, "--seed"),
    "gpu_ids": (str, "The GPUs to use, such as 0,2 or 0-3, or -1 for all."),
    "num_gpus": (int, "How many of them to use, or -1 for all."),
    "num_workers_per_gpu": (int, "Workers on each: 1 if unset or -1."),
}
_MODES = ("accuracy", "accuracy_stable", "paddle_only")
_UNTIMED = "verify checks results, and its workers' times say nothing of a kernel's speed"
_ONE_DEVICE = "a worker has one GPU: give --reference-device cpu to leave all of it to the target"
_CUSTOM = "give --device NAME, which compares that device with PyTorch"
_SANITIZER = "run a fault's script, which is one process, under compute-sanitizer"
_NO_DUMP = "a line and --seed decide the values, so a fault's script reproduces it without a dump"
_ONE_TOLERANCE = "no API has a tolerance of its own: a float64 run measures each case's rounding"
_REFUSED = {
    "paddle_cinn": "Paddle is only run as a dynamic graph, and CINN compiles static ones",
    "paddle_gpu_performance": _UNTIMED,
    "torch_gpu_performance": _UNTIMED,
    "paddle_torch_gpu_performance": _UNTIMED,
    "accuracy_dual_gpu": _ONE_DEVICE,
    "accuracy_stable_dual_gpu": _ONE_DEVICE,
    "paddle_custom_device": _CUSTOM,
    "custom_device_vs_gpu": _CUSTOM,
    "custom_device_vs_gpu_mode": _CUSTOM,
    "use_compute_sanitizer": _SANITIZER,
    "sanitizer_command": _SANITIZER,
    "sanitizer_error_exitcode": _SANITIZER,
    "use_dump": _NO_DUMP,
    "dump_dir": _NO_DUMP,
    "test_tol": _ONE_TOLERANCE,
    "manual_threshold_config_file": _ONE_TOLERANCE,
    "accuracy_manual_file": _ONE_TOLERANCE,
    "required_memory": "workers do not wait for GPU memory: give fewer --num_workers_per_gpu",
}
_TRUE, _FALSE = ("true", "1", "yes", "y"), ("false", "0", "no", "n")


def _keep(context: typer.Context, option: typer.CallbackParam, value: Any) -> None:
    if value is not None:
        context.meta.setdefault(__name__, {})[option.name] = value


def _option(name: str, kind: type = str, **options: Any) -> Any:
    panel = "PaddleAPITest's flags, which imply --target paddle"
    option = typer.Option(None, f"--{name}", callback=_keep, rich_help_panel=panel, **options)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=kind)


def accepted(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with these flags as options besides its own. It reads them with `Flags`."""
    added = [
        *(_option(name, kind, help=text) for name, (kind, text) in _VALUES.items()),
        *(_option(name, help=text, metavar="True|False") for name, text in _SWITCHES.items()),
        *(_option(name, hidden=True) for name in _REFUSED),
    ]
    own = signature(command).parameters

    @wraps(command)
    def extended(**given: Any) -> None:
        command(**{name: given[name] for name in own})

    extended.__signature__ = Signature([*own.values(), *added])  # type: ignore[attr-defined]
    return extended


class Flags(dict[str, Any]):
    """Those that were given, by name."""

    def __init__(self, context: Any) -> None:
        super().__init__(context.meta.get(__name__, {}))
        for name, value in self.items():
            if name in _REFUSED and value.lower() not in (*_FALSE, ""):
                raise ValueError(f"--{name} is not supported: {_REFUSED[name]}")
            if name in _SWITCHES:
                if value.lower() not in (*_TRUE, *_FALSE):
                    raise ValueError(f"--{name}: expected True or False, not {value!r}")
                self[name] = value.lower() in _TRUE
            if name in ("atol", "rtol") and not 0 <= value < float("inf"):
                raise ValueError(f"--{name} must be finite and not negative")
        if len(modes := [f"--{name}=True" for name in _MODES if self.get(name)]) > 1:
            raise ValueError(f"choose one of {' and '.join(modes)}")
        if self.get("bitwise_alignment"):
            self.update(atol=0.0, rtol=0.0)

    def files(self) -> Iterator[Path]:
        if self.get("api_config_file"):
            yield Path(self["api_config_file"])
        patterns = self.get("api_config_file_pattern", "").split(",")
        for pattern in filter(None, map(str.strip, patterns)):
            if not (names := glob.glob(pattern)):
                raise ValueError(f"no file matches {pattern}")
            yield from map(Path, sorted(names))

    @property
    def _chooses_gpus(self) -> bool:
        return any(self.get(x, "") != "" for x in ("gpu_ids", "num_gpus", "num_workers_per_gpu"))

    @property
    def uses_gpus(self) -> bool:
        modes = self.get("use_gpu_mode") or self.get("use_gpu_cache_mode")
        return bool(modes or self._chooses_gpus) and not self.get("test_cpu")

    def slots(self) -> list[str]:
        """The GPU of each worker, if the flags choose any. On the CPU, only their number counts."""
        if not self._chooses_gpus:
            return []
        count, each = self.get("num_gpus", -1), self.get("num_workers_per_gpu", 1)
        if min(count, each) < -1 or 0 in (count, each):
            raise ValueError("--num_gpus and --num_workers_per_gpu are positive, or -1")
        ids = _listed(self.get("gpu_ids", ""))
        if not ids:
            ids = _present_gpus() if self.uses_gpus else ["0"] * abs(count)
        if count > len(ids):
            raise ValueError(f"--num_gpus={count}, but there are only the GPUs {','.join(ids)}")
        return list(ids[: None if count == -1 else count] * abs(each))


def _listed(text: str) -> list[str]:
    if text.strip() in ("", "-1"):
        return []
    ids: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,3})(?:-(\d{1,3}))?\s*", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError(f"--gpu_ids is like 0,2 or 0-3, and not {text!r}")
        ids += span
    return list(map(str, dict.fromkeys(ids)))


def _present_gpus() -> list[str]:
    if (listing := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        try:
            listing = subprocess.run(query, capture_output=True, text=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            listing = ""
    if not (ids := listing.replace(",", " ").split()):
        raise ValueError("this machine shows no GPU: give --test_cpu=True")
    return ids
