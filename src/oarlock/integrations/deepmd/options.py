"""Reads a DeePMD-kit input file, and refuses the options that Oarlock would not honour."""

import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from dargs.dargs import ArgumentError
from deepmd.dpmodel.utils.multi_task import preprocess_shared_params
from deepmd.utils.argcheck import normalize
from deepmd.utils.compat import update_deepmd_input

Options = dict[str, Any]

SINGLE = "Default"  # DeePMD-kit's name for the only task of an input

_RULE = re.compile(r"auto|(auto|max|filter|mixed): *[1-9]\d*")  # for a batch's size

# The options that Oarlock lacks, with the values that leave them off. Each applies to every branch
# of a multi-task input and every part of a linear model.
LACKING: dict[str, Any] = {
    **dict.fromkeys(f"model.{x}" for x in ("type_embedding", "modifier", "compress", "lora")),
    "model.preset_out_bias": None,
    "model.srtab_add_bias": True,
    "model.data_stat_protect": 0.01,
    "model.data_bias_nsample": 10,
    "model.spin.virtual_len": None,
    "model.spin.spin_norm": None,
    "model.descriptor.add_chg_spin_ebd": False,
    "model.fitting_net.atom_ener": [],
    "model.fitting_net.rcond": None,
    "model.fitting_net.use_aparam_as_mask": False,
    "training.change_bias_after_training": False,
    "training.tensorboard": False,
    "training.profiling": False,
    "training.enable_profiler": False,
    "training.acc_freq": 1,
    "validating.full_validation": False,
    "validating.ema_full_validation": False,
    "nvnmd.enable": False,
}

# In lower case, with DeePMD-kit's aliases.
KINDS = {
    "model.type": "standard dpa4 sezm linear_ener pairtab inner_potential",
    "model.descriptor.type": (
        "se_e2_a se_a se_e2_r se_r se_e3 se_at se_a_3be se_t se_e3_tebd "
        "dpa1 se_atten se_atten_v2 dpa2 dpa3 dpa4 sezm dpa4c hybrid"
    ),
    "model.fitting_net.type": "ener dpa4_ener sezm_ener dipole polar dos property",
    "loss.type": "ener ener_spin tensor dos property",
    "optimizer.type": "adam adamw hybridmuon",
}

# Options that every back end takes there, and then passes over.
_IDLE_IN_PARTS = ("atom_exclude_types", "pair_exclude_types", "use_srtab", "spin")
_IDLE_WITH_SPINS = ("start_pref_pf", "limit_pref_pf", "relative_f")

# A model's options that have no default, so that one model may have them and another not.
_WITHOUT_DEFAULT = {"use_srtab", "smin_alpha", "spin", "temperature"}

# What lies between a section and its options, in an input with branches or parts.
_NESTING = re.compile(r"\.(model_dict|data_dict)\.[^.]+|(?<=^loss)_dict\.[^.]+|\.(models|list)\b")


class _Yaml(yaml.SafeLoader):
    """Takes 3e-5 for a number, as YAML 1.2 does. PyYAML wants a point and a signed exponent."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        own = [pair for pair in node.value if pair[0].tag != "tag:yaml.org,2002:merge"]
        _section([tuple(self.construct_object(x, deep=True) for x in pair) for pair in own])
        return super().construct_mapping(node, deep)


_Yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def read(path: Path, edit: Callable[[Options], Options] = lambda model: model) -> Options:
    """The options in a JSON or YAML file, checked and with their defaults.

    `edit` may give another "model" section first. In a multi-task input, the branches get their
    copies of what they share, and the entry "links" says what that is.
    """
    try:
        options = _parsed(path)
        if not isinstance(options, dict) or not all(
            isinstance(options.get(name), dict) for name in ("model", "training")
        ):
            raise ValueError("an input needs the sections 'model' and 'training'")
        links = {}
        if "model_dict" in options["model"]:
            options["model"], links = preprocess_shared_params(
                options["model"],
                lambda *_: None,
                require_shared_type_map=False,
                cascade_defaults=True,
            )
        options["model"] = edit(options["model"])
        # These come first because DeePMD-kit would check the rest against another schema.
        _refuse(list(_other_kinds(options)))
        kept = options["training"].get("max_ckpt_keep")
        options = _completed(options)
        _refuse([*_other_kinds(options), *_lacking(options), *_idle(options)])
        _check_values(options)
        for model in branches(options["model"]).values():
            _exclude_unselected(model)
        # Without its default: only an input that names it deletes an earlier run's checkpoints.
        options["training"]["max_ckpt_keep"] = kept
    except (AssertionError, ValueError, ArgumentError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None
    return options | {"links": links}


def branches(definition: Options) -> dict[str, Options]:
    """A "model" section's models, by task."""
    found: dict[str, Options] = definition.get("model_dict", {SINGLE: definition})
    return found


def is_automatic(value: Any) -> bool:
    return isinstance(value, str) and value.partition(":")[0] == "auto"


def differences(ours: Any, theirs: Any, name: str) -> Iterator[str]:
    """The options with unequal values, but for those that only a new model uses."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        unused = {"seed", "data_stat_nbatch", "info", "shared_dict", "finetune_head"}
        for key in (ours.keys() & theirs.keys() | _WITHOUT_DEFAULT) - unused:
            yield from differences(ours.get(key), theirs.get(key), f"{name}.{key}")
    elif name.endswith((".list", ".models")) and len(ours) == len(theirs):
        for i, pair in enumerate(zip(ours, theirs)):
            yield from differences(*pair, f"{name}[{i}]")
    elif ours != theirs and not is_automatic(ours) and [ours] != theirs:
        yield f"{name} is {json.dumps(ours)}, not {json.dumps(theirs)}"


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
    for model in branches(options["model"]).values():
        elements = model.setdefault("type_map", _implied_type_map(model))
        if not elements or len(set(elements)) < len(elements):
            raise ValueError("model.type_map must list the elements, each once")
        for name, value in leaves(model, "model"):
            if name.endswith(("exclude_types", ".sel_type")) and value not in range(len(elements)):
                raise ValueError(f"{name} has {value!r}, which is no position in model.type_map")
    for name, value in leaves(options):
        is_count = name.endswith((".batch_size", ".numb_steps", ".data_stat_nbatch"))
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{name} is {value}")
        if is_count and isinstance(value, int) and value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}")
        if name.endswith(".batch_size") and isinstance(value, str) and not _RULE.fullmatch(value):
            raise ValueError(f'{name} is {value!r}: use a number, "auto", or a rule like "max:64"')
        if re.search(r"\.(start|limit)_pref_\w+$", name) and value < 0:
            raise ValueError(f"{name} is negative, which would make the error grow")
    training = options["training"]
    for section in training.get("data_dict", {SINGLE: training}).values():
        if "training_data" not in section:
            raise ValueError("the input has no training.training_data")
        for name in ("training_data", "validation_data"):
            data = section.get(name) or {}
            if data.get("sys_probs") is not None and data["auto_prob"] != "prob_sys_size":
                raise ValueError(f"training.{name} has both sys_probs and auto_prob: keep one")


def _exclude_unselected(model: Options) -> None:
    """Only the TensorFlow back end reads `sel_type`, and the others rebuild models from inputs."""
    if (selected := model.get("fitting_net", {}).get("sel_type")) is not None:
        others = set(range(len(model["type_map"]))) - {x for _, x in leaves(selected)}
        model["atom_exclude_types"] = sorted({*others, *model["atom_exclude_types"]})


def _implied_type_map(model: Options) -> list[str] | None:
    """That of a linear model's first part, or the TensorFlow back end's names for `sel`'s types."""
    if parts := model.get("models"):
        return parts[0].get("type_map")  # type: ignore[no-any-return]
    descriptor = model.get("descriptor", {})
    if descriptor.get("type") in ("se_e2_a", "se_e2_r", "se_e3") and not is_automatic(
        descriptor["sel"]
    ):
        return [f"Type_{i}" for i in range(len(descriptor["sel"]))]
    return None


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is neither a section nor a list, with its option's full name."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in ("info", "shared_dict") and not key.startswith("_"):
                yield from leaves(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, name)
    else:
        yield name, value


def _completed(options: Options) -> Options:
    if not isinstance(options.get("optimizer", {}), dict):
        raise ValueError("'optimizer' must be a section")
    for key, value in options.get("optimizer", {}).items():
        older = "opt_type" if key == "type" else key  # which DeePMD-kit would let win
        if options["training"].get(older, value) != value and not key.startswith("_"):
            raise ValueError(f"optimizer.{key} and training.{older} disagree: keep the first")
    if is_multi_task := "model_dict" in options["model"]:
        tasks = options["model"]["model_dict"].keys()
        for name, section in (("loss_dict", options), ("data_dict", options["training"])):
            if not isinstance(section.get(name), dict) or section[name].keys() != tasks:
                raise ValueError(f"{name} must have an entry for each of {', '.join(tasks)}")
    outline: Options = {"learning_rate": {}} | ({} if is_multi_task else {"loss": {}})
    completed: Options = normalize(
        update_deepmd_input(outline | options, warning=False), multi_task=is_multi_task
    )
    return completed


def _other_kinds(options: Options) -> Iterator[str]:
    for name, value in leaves(options):
        kinds = KINDS.get(_NESTING.sub("", name))
        if kinds and str(value).lower() not in kinds.split():
            yield f"{name} = {json.dumps(value)}"


def _lacking(options: Options) -> Iterator[str]:
    for name, value in leaves(options):
        plain = _NESTING.sub("", name)
        if plain in LACKING and value not in (LACKING[plain], None):
            yield name if isinstance(value, float) else f"{name} = {json.dumps(value)}"
        yield from (x for x in LACKING if plain.startswith(f"{x}."))


def _idle(options: Options) -> Iterator[str]:
    for model in branches(options["model"]).values():
        parts = model.get("models", [])
        if not any(x["type"] == "inner_potential" for x in parts):  # which checks its sibling's
            found = (key for key in _IDLE_IN_PARTS if any(x.get(key) for x in parts))
            yield from (f"model.models.{key} in a part of a linear model" for key in found)
        if "use_srtab" in model and (parts or "spin" in model):
            yield f"model.use_srtab beside {'models' if parts else 'spin'}"
    for loss in options.get("loss_dict", {SINGLE: options.get("loss")}).values():
        if loss["type"] == "ener_spin":
            yield from (f"loss.{key} in ener_spin" for key in _IDLE_WITH_SPINS if loss.get(key))


def _refuse(options: list[str]) -> None:
    if options:
        raise ValueError(f"not supported: {'; '.join(dict.fromkeys(options))}")
