"""Calls a module as a function of its parameters."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.tensor import Tensor
from oarlock.tracebacks import hide_frames


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)` with the given tensors in place of its parameters and buffers.

    With `tie_weights`, a tensor that the module holds under several names is replaced under all.
    With `strict`, every parameter and buffer must be given.

    >>> layer = ol.nn.Linear(2, 1)
    >>> weights = {"weight": ol.tensor([[1.0, 2.0]]), "bias": ol.tensor([0.5])}
    >>> ol.func.functional_call(layer, weights, ol.ones(2)).tolist()
    [3.5]
    """
    parts: Any = parameter_and_buffer_dicts
    parts = [parts] if isinstance(parts, Mapping) else parts
    if repeated := [name for name, n in Counter(k for p in parts for k in p).items() if n > 1]:
        raise ValueError(f"functional_call: {repeated} are given more than once")
    given = {name: x for part in parts for name, x in part.items()}
    held = dict(module.named_parameters(remove_duplicate=False))
    held.update(module.named_buffers(remove_duplicate=False))
    if unknown := sorted(given.keys() - held.keys()):
        raise ValueError(f"functional_call: the module has no parameters or buffers {unknown}")
    if tie_weights:
        substitutes: dict[Tensor, Tensor] = {}
        for name, x in given.items():
            if substitutes.setdefault(held[name], x) is not x:
                raise ValueError(
                    f"functional_call: {name} is tied to a tensor that is given another value; "
                    "pass tie_weights=False"
                )
        given = {name: substitutes[x] for name, x in held.items() if x in substitutes}
    if strict and (missing := sorted(held.keys() - given.keys())):
        raise ValueError(f"functional_call: no values are given for {missing}")

    paths = {name: name.rpartition(".") for name in given}
    slots = {
        name: (vars(module.get_submodule(path)), key) for name, (path, _, key) in paths.items()
    }
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    try:
        for name, (attributes, key) in slots.items():
            attributes[key] = given[name]
        return module(*args, **(kwargs or {}))
    except Exception:
        hide_frames()
        raise
    finally:
        for name, (attributes, key) in slots.items():
            attributes[key] = held[name]
