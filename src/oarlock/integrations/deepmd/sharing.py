"""Makes the branches of a multi-task model hold the same objects where the input links them."""

import itertools
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import numpy as np
from deepmd.dpmodel.utils.env_mat_stat import merge_env_stat
from deepmd.dpmodel.utils.multi_task import apply_shared_links, set_descriptor_component

from oarlock.integrations.deepmd import arrays
from oarlock.integrations.deepmd.models import learned
from oarlock.integrations.deepmd.options import Options


def share(models: dict[str, Any], links: Options, chances: dict[str, float] | None) -> None:
    """With the tasks' `chances`, a shared part also gets the statistics of all their data."""
    apply_shared_links(
        {key: _linkable(learned(model)) for key, model in models.items()},
        links,
        share_descriptor=_descriptor,
        share_fitting=_fitting,
        model_key_prob_map=chances and {key: max(x, 1e-300) for key, x in chances.items()},
        resume=chances is None,
    )


def number_cases(models: dict[str, Any], new: Collection[str]) -> None:
    """Tell a shared fitting net which task it serves. DeePMD-kit counts them in sorted order.

    Only the tasks whose fitting nets are `new` get a number: the others were trained with theirs.
    """
    fittings = {key: getattr(learned(models[key]), "fitting_net", None) for key in sorted(models)}
    cases = {key: x for key, x in fittings.items() if x is not None and x.dim_case_embd}
    taken = {i for key in cases.keys() - new for i in np.flatnonzero(cases[key].case_embd)}
    free = (i for i in itertools.count() if i not in taken)
    for key, number in zip([key for key in cases if key in new], free):
        if number < (size := cases[key].dim_case_embd):
            cases[key].set_case_embd(number)
        elif all(x.case_embd.any() for other, x in cases.items() if other != key) and taken:
            continue  # zeros tell it from the pretrained tasks, which fill all places
        else:
            raise ValueError(f"dim_case_embd is {size}, but there are {len(models)} tasks")


def _linkable(atomic: Any) -> Any:
    """What DeePMD-kit asks of a model to link its parts. One with ZBL lacks it."""
    return SimpleNamespace(atomic_model=atomic, get_descriptor=lambda: atomic.descriptor)


def _descriptor(
    model: Any, place: str, own: Any, base: Any, level: int, weight: float, resume: bool
) -> None:
    if level == 1 and hasattr(base, "type_embedding"):
        own.type_embedding = base.type_embedding
    elif level:
        raise ValueError(f"not supported: the sharing level {level} of {type(base).__name__}")
    else:
        for pair in () if resume else zip(arrays.parts(base), arrays.parts(own)):
            if hasattr(pair[0], "set_stddev_constant") or hasattr(pair[0], "davg"):
                vars(pair[0]).setdefault("set_stddev_constant", False)
                merge_env_stat(*pair, weight)
        set_descriptor_component(model, place, base)


def _fitting(
    own: Any, base: Any, level: int, weight: float, protection: float, resume: bool
) -> None:
    if level:
        raise ValueError(f"not supported: the sharing level {level} of a fitting_net")
    own.nets = base.nets
    for name in ("fparam", "aparam"):
        mean, scale = (getattr(base, f"{name}_{x}") for x in ("avg", "inv_std"))
        if mean is not None and not resume:
            merged = base.get_param_stats()[name]
            merged[:] = [x + y * weight for x, y in zip(merged, own.get_param_stats()[name])]
            mean[...] = [x.compute_avg() for x in merged]
            scale[...] = 1 / np.array([x.compute_std(protection=protection) for x in merged])
        setattr(own, f"{name}_avg", mean)
        setattr(own, f"{name}_inv_std", scale)
