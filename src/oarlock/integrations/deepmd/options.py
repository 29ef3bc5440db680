"""Reads a DeePMD-kit input file, and refuses the options that Oarlock would not honour."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from dargs.dargs import ArgumentError
from deepmd.utils.argcheck import normalize
from deepmd.utils.compat import update_deepmd_input

Options = dict[str, Any]

_DATA = "systems batch_size rglob_patterns auto_prob sys_probs"
_RULE = re.compile(r"auto|(auto|max|filter): *[1-9]\d*")  # for a batch's size

# What may differ from DeePMD-kit's defaults, by section. A section that is named here but has no
# entry of its own is taken whole.
SUPPORTED = {
    "": "model learning_rate loss optimizer training validating",
    "model": "type_map descriptor fitting_net data_stat_nbatch pair_exclude_types info",
    "model.descriptor": (
        "repflow activation_function precision seed concat_output_tebd exclude_types "
        "env_protection use_econf_tebd use_tebd_bias use_loc_mapping"
    ),
    "model.fitting_net": "neuron activation_function precision resnet_dt seed",
    "loss": (
        "start_pref_e limit_pref_e start_pref_f limit_pref_f start_pref_v limit_pref_v "
        "start_pref_ae limit_pref_ae start_pref_pf limit_pref_pf use_default_pf relative_f "
        "use_huber huber_delta loss_func f_use_norm intensive_ener_virial"
    ),
    "optimizer": "type adam_beta1 adam_beta2 weight_decay",
    "training": (
        "training_data validation_data numb_steps numb_epoch seed gradient_max_norm stat_file "
        "stat_file_mode disp_file disp_freq disp_training time_training save_ckpt save_dir "
        "save_freq max_ckpt_keep ckpt_keep_ratio enable_compile"
    ),
    "training.training_data": _DATA,
    "training.validation_data": f"{_DATA} numb_btch",
    "validating": "",
}

_KINDS = {
    "model.type": ("standard",),
    "model.descriptor.type": ("dpa3",),
    "model.fitting_net.type": ("ener",),
    "loss.type": ("ener",),
    "optimizer.type": ("Adam", "AdamW"),
}


class _Yaml(yaml.SafeLoader):
    """Takes 3e-5 for a number, as YAML 1.2 does. PyYAML wants a point and a signed exponent."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        own = [pair for pair in node.value if pair[0].tag != "tag:yaml.org,2002:merge"]
        _section([tuple(self.construct_object(x, deep=True) for x in pair) for pair in own])
        return super().construct_mapping(node, deep)


_Yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def read(path: Path) -> Options:
    """The options in a JSON or YAML file, checked and with their defaults."""
    try:
        options = _parsed(path)
        if not isinstance(options, dict) or not all(
            isinstance(options.get(name), dict) for name in ("model", "training")
        ):
            raise ValueError("an input needs the sections 'model' and 'training'")
        # These come first because DeePMD-kit would check the rest against another schema.
        _refuse(list(_other_kinds(options)))
        kept = options["training"].get("max_ckpt_keep")
        options = _completed(options)
        _refuse(list(_unsupported(options, _defaults())))
        _check_values(options)
        # Without its default: only an input that names it deletes an earlier run's checkpoints.
        options["training"]["max_ckpt_keep"] = kept
    except (ValueError, ArgumentError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None
    return options


def differences(ours: Options, theirs: Options, section: str) -> Iterator[str]:
    """The options that both have with unequal values, but for those that only a new model uses."""
    for key in (ours.keys() & theirs.keys()) - {"seed", "data_stat_nbatch", "info"}:
        if isinstance(ours[key], dict) and isinstance(theirs[key], dict):
            yield from differences(ours[key], theirs[key], f"{section}.{key}")
        elif ours[key] != theirs[key]:
            yield f"{section}.{key} is {json.dumps(ours[key])}, not {json.dumps(theirs[key])}"


def _parsed(path: Path) -> Any:
    match path.suffix.lower():
        case ".json":
            return json.loads(path.read_bytes(), object_pairs_hook=_section)
        case ".yaml" | ".yml":
            return yaml.load(path.read_bytes(), _Yaml)
    raise ValueError("an input's name must end in .json, .yaml or .yml")


def _section(pairs: list[Any]) -> Options:
    """Both formats' readers would take the last value of a key that comes twice."""
    section: Options = {}
    for key, value in pairs:
        key = str(key)
        if key in section and section[key] != value and not key.startswith("_"):
            raise ValueError(f"{key} is given twice, as {section[key]!r} and as {value!r}")
        section[key] = value
    return section


def _check_values(options: Options) -> None:
    """Refuse what has the right type, but would be ignored or would train nonsense."""
    elements = options["model"].get("type_map")
    if not elements or len(set(elements)) < len(elements):
        raise ValueError("model.type_map must list the elements, each once")
    for name, value in _leaves(options):
        is_count = name.endswith((".batch_size", ".numb_steps", ".data_stat_nbatch"))
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{name} is {value}")
        if is_count and isinstance(value, int) and value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}")
        if name.endswith(".batch_size") and isinstance(value, str) and not _RULE.fullmatch(value):
            raise ValueError(f'{name} is {value!r}: use a number, "auto", or a rule like "max:64"')
        if "_pref_" in name and value < 0:
            raise ValueError(f"{name} is negative, which would make the error grow")
        if name.endswith("exclude_types") and value not in range(len(elements)):
            raise ValueError(f"{name} has {value!r}, which is no position in model.type_map")
    for name in ("training_data", "validation_data"):
        data = options["training"].get(name) or {}
        if data.get("sys_probs") is not None and data["auto_prob"] != "prob_sys_size":
            raise ValueError(f"training.{name} has both sys_probs and auto_prob: keep one")


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key in value.keys() - {"info"}:
            yield from _leaves(value[key], f"{name}.{key}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    else:
        yield name, value


def _completed(options: Options) -> Options:
    if not isinstance(options.get("optimizer", {}), dict):
        raise ValueError("'optimizer' must be a section")
    for key, value in options.get("optimizer", {}).items():
        older = "opt_type" if key == "type" else key  # which DeePMD-kit would let win
        if options["training"].get(older, value) != value and not key.startswith("_"):
            raise ValueError(f"optimizer.{key} and training.{older} disagree: keep the first")
    completed: Options = normalize(
        update_deepmd_input({"loss": {}, "learning_rate": {}} | options, warning=False)
    )
    return completed


def _defaults() -> Options:
    outline = {
        "model": {"descriptor": {"type": "dpa3"}, "fitting_net": {}},
        "training": {"training_data": {}, "validation_data": {}},
        **{section: {} for section in ("loss", "optimizer", "validating")},
    }
    defaults: Options = normalize(outline, check=False)
    return defaults


def _other_kinds(options: Options) -> Iterator[str]:
    if "model_dict" in options["model"]:
        yield "model.model_dict (multi-task training)"
    for name, kinds in _KINDS.items():
        value: Any = options
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None and value not in kinds:
            yield f"{name} = {json.dumps(value)} (use {' or '.join(kinds)})"


def _unsupported(options: Options, defaults: Options, section: str = "") -> Iterator[str]:
    for key, value in options.items():
        name = f"{section}.{key}".lstrip(".")
        if key not in SUPPORTED[section].split():
            if value != defaults.get(key):
                yield name if isinstance(value, dict) else f"{name} = {json.dumps(value)}"
        elif name in SUPPORTED and value is not None:
            yield from _unsupported(value, defaults[key], name)
        elif name == "optimizer.type":  # again, because older inputs spell it training.opt_type
            yield from _other_kinds({"model": {}, "optimizer": options})
        elif key == "batch_size" and str(value).startswith("mix"):
            yield f"{name} = {json.dumps(value)}"


def _refuse(options: list[str]) -> None:
    if options:
        raise ValueError(f"not supported: {'; '.join(options)}")
