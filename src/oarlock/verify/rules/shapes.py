"""The same elements in another shape or order."""

from typing import Any

from oarlock.verify import Unsupported, renames, require, rule
from oarlock.verify.constraints import axis_of
from oarlock.verify.rules.elementwise import spellings
from oarlock.verify.rules.sizes import axis_in, completing, entries, factors, single

renames("x", {"t Tensor.t t_ Tensor.t_": "t"})
renames("x", {"ravel Tensor.ravel": "ravel"})


def _copied(shape: list[Any], original: Any) -> list[Any]:
    return [original[i] if size == 0 else size for i, size in enumerate(shape)]


@rule(
    spellings("reshape") + " _C_ops.reshape _C_ops.reshape_",
    static=("shape", "more"),
    inputs={
        "shape": completing("shape", lambda a, given: factors(a.x.size, _copied(given, a.x.shape)))
    },
)
def reshape(xp: Any, x: Any, shape: Any, *more: Any) -> Any:
    shape = entries([shape, more])
    # A 0 copies the input's size, unless the input is empty: then it can only mean itself.
    return x.reshape(shape if x.numel() == 0 else _copied(shape, x.shape))


@rule("view Tensor.view")
def view(xp: Any, x: Any, shape_or_dtype: Any, *more: Any) -> Any:
    if isinstance(shape_or_dtype, str):
        raise Unsupported("Oarlock has no operator that reinterprets bits")
    return reshape(xp, x, shape_or_dtype, *more)


@rule("view_as Tensor.view_as", constant=("other",))
def view_as(xp: Any, x: Any, other: Any) -> Any:
    return x.reshape(other.shape)


@rule(
    spellings("flatten") + " _C_ops.flatten _C_ops.flatten_",
    aliases={"start_dim": "start_axis", "end_dim": "stop_axis"},
)
def flatten(xp: Any, x: Any, start_axis: int = 0, stop_axis: int = -1) -> Any:
    return xp.flatten(x, start_axis, stop_axis)


@rule(
    "unflatten Tensor.unflatten",
    static=("shape",),
    inputs={"shape": completing("shape", lambda a, given: factors(a.x.shape[a.axis], given))},
)
def unflatten(xp: Any, x: Any, axis: int, shape: Any) -> Any:
    return xp.unflatten(x, axis, entries(shape))


@rule(spellings("squeeze"), static=("axis",), inputs={"axis": axis_of("x")})
def squeeze(xp: Any, x: Any, axis: Any = None) -> Any:
    named = [] if axis is None else [axis_in(one, x.ndim) for one in entries(axis)]
    return xp.squeeze(x, tuple(i for i in range(x.ndim) if i in (named or [i]) and x.shape[i] == 1))


@rule(spellings("unsqueeze"), static=("axis",), inputs={"axis": axis_of("x")})
def unsqueeze(xp: Any, x: Any, axis: Any) -> Any:
    for one in entries(axis):
        x = x.unsqueeze(one)
    return x


def _at_least(name: str) -> None:
    @rule(name)
    def at_least(xp: Any, *inputs: Any) -> Any:
        results = [getattr(xp, name)(x if xp.is_tensor(x) else xp.tensor(x)) for x in inputs]
        return results[0] if len(results) == 1 else results


for _rank in "123":
    _at_least(f"atleast_{_rank}d")


@rule("permute Tensor.permute _C_ops.transpose", aliases={"dims": "perm"})
def permute(xp: Any, x: Any, perm: Any, *more: int) -> Any:
    return x.permute(entries([perm, more]))


@rule(
    f"{spellings('transpose')} {spellings('swapaxes swapdims', in_place=False)}",
    aliases={"dim0": "perm"},
)
def transpose(xp: Any, x: Any, perm: Any, dim1: int | None = None) -> Any:
    return permute(xp, x, perm) if dim1 is None else xp.swapaxes(x, perm, dim1)


@rule("moveaxis Tensor.moveaxis")
def moveaxis(xp: Any, x: Any, source: Any, destination: Any) -> Any:
    return xp.moveaxis(x, tuple(entries(source)), tuple(entries(destination)))


@rule("flip Tensor.flip reverse Tensor.reverse")
def flip(xp: Any, x: Any, axis: Any) -> Any:
    axes = {axis_in(one, x.ndim) for one in entries(axis)}
    return xp.flip(x, tuple(axes) if x.ndim else ())


@rule("rot90 Tensor.rot90")
def rot90(xp: Any, x: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    return xp.rot90(x, k, tuple(axes))


@rule("roll Tensor.roll", static=("shifts",))
def roll(xp: Any, x: Any, shifts: Any, axis: Any = None) -> Any:
    if axis is None or not entries(axis):
        return xp.roll(x, single(shifts))
    require(len(entries(shifts)) == len(entries(axis)), "each axis needs one shift")
    return xp.roll(x, tuple(entries(shifts)), tuple(entries(axis)))


def _expandable(a: Any, given: list[Any]) -> list[int]:
    return [2 if size == 1 else size for size in (*[1] * (len(given) - a.x.ndim), *a.x.shape)]


@rule(
    "expand Tensor.expand broadcast_to Tensor.broadcast_to",
    static=("shape", "more"),
    inputs={"shape": completing("shape", _expandable)},
)
def expand(xp: Any, x: Any, shape: Any, *more: Any) -> Any:
    return x.expand(entries([shape, more]))


@rule("expand_as Tensor.expand_as", constant=("y",))
def expand_as(xp: Any, x: Any, y: Any) -> Any:
    return x.expand_as(y)


@rule("broadcast_tensors")
def broadcast_tensors(xp: Any, x: Any) -> Any:
    return xp.broadcast_tensors(*x)


@rule("tile Tensor.tile", static=("repeat_times",))
def tile(xp: Any, x: Any, repeat_times: Any) -> Any:
    return xp.tile(x, tuple(entries(repeat_times)))


@rule("Tensor.repeat", static=("repeats",))
def repeat(xp: Any, x: Any, *repeats: Any) -> Any:
    return tile(xp, x, repeats)


@rule(
    "repeat_interleave Tensor.repeat_interleave",
    static=("repeats", "axis"),
    inputs={"axis": axis_of("x")},
)
def repeat_interleave(
    xp: Any, x: Any, repeats: Any, axis: Any = None, *, output_size: Any = None
) -> Any:
    if axis is None:
        x, axis = x.reshape(-1), 0
    if not isinstance(repeats, list):
        return xp.repeat_interleave(x, repeats, single(axis))
    counts = xp.tensor(repeats, dtype=xp.int64)
    return xp.repeat_interleave(
        x,
        counts,
        single(axis),
        output_size=sum(repeats) * (x.shape[single(axis)] if len(repeats) == 1 else 1),
    )


@rule("unfold Tensor.unfold")
def unfold(xp: Any, x: Any, axis: int, size: int, step: int) -> Any:
    return x.unfold(axis, size, step)


@rule("as_strided Tensor.as_strided")
def as_strided(xp: Any, x: Any, shape: Any, stride: Any, offset: int = 0) -> Any:
    require(len(shape) == len(stride), "each axis needs one stride")
    positions = xp.tensor(offset // x.element_size())  # Paddle's offset counts bytes
    for size, step in zip(shape, stride, strict=True):
        positions = positions[..., None] + xp.arange(size) * step
    return xp.take(x.reshape(-1), positions.reshape(-1)).reshape(shape)


@rule("Tensor.set_", writes=True, grad=False)
def set_(
    xp: Any, x: Any, source: Any = None, shape: Any = None, stride: Any = None, offset: int = 0
) -> Any:
    source = x.new_zeros(0) if source is None else source
    shape = source.shape if shape is None else shape
    if stride is None:
        stride = xp.empty(tuple(shape)).stride()
    x.data = as_strided(xp, source, shape, stride, offset)
    return x
