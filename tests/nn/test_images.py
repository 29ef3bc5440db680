"""Convolution, pooling and resizing against PyTorch, over random geometries and as modules."""

import random
from functools import partial

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn
from tests.numerics import assert_close

F = nn.functional


def some(rng, rank, low, high):
    return tuple(rng.randint(low, high) for _ in range(rank))


def convolution(rng, rank):
    groups, (inputs, outputs) = rng.randint(1, 3), some(rng, 2, 1, 3)
    options = {"stride": some(rng, rank, 1, 3), "padding": some(rng, rank, 0, 2)}
    if rng.random() < 0.3:
        options = {"padding": rng.choice(["same", "valid"])}
    weight = (groups * outputs, inputs, *some(rng, rank, 1, 3))
    options |= {"dilation": some(rng, rank, 1, 2), "groups": groups}
    return f"conv{rank}d", groups * inputs, [weight, weight[:1]], options


def transposed(rng, rank):
    groups, (inputs, outputs), stride = rng.randint(1, 3), some(rng, 2, 1, 3), some(rng, rank, 1, 3)
    options = {"stride": stride, "output_padding": tuple(map(rng.randrange, stride))}
    options |= {"padding": some(rng, rank, 0, 2), "dilation": some(rng, rank, 1, 2)}
    shapes = [(groups * inputs, outputs, *some(rng, rank, 1, 3)), (groups * outputs,)]
    return f"conv_transpose{rank}d", groups * inputs, shapes, options | {"groups": groups}


def pool(rng, rank):
    kernel = some(rng, rank, 1, 4)
    options = {"kernel_size": kernel, "stride": rng.choice([kernel, some(rng, rank, 1, 3)])}
    options["padding"] = tuple(rng.randint(0, size // 2) for size in kernel)
    options["ceil_mode"] = rng.random() < 0.5
    if rng.random() < 0.5:
        options |= {"dilation": some(rng, rank, 1, 2), "return_indices": rng.random() < 0.5}
        return f"max_pool{rank}d", 2, [], options
    if rank > 1 and rng.random() < 0.2:
        options["divisor_override"] = 5
    return f"avg_pool{rank}d", 2, [], options | {"count_include_pad": rng.random() < 0.5}


def adaptive(rng, rank):
    kind, options = rng.choice([("max", {"return_indices": True}), ("avg", {})])
    sizes = [None if rank > 1 and n == 7 else n for n in some(rng, rank, 1, 7)]
    return f"adaptive_{kind}_pool{rank}d", 2, [], options | {"output_size": sizes}


def resizing(rng, rank):
    filtered = [["linear"], ["bilinear", "bicubic", "lanczos"], ["trilinear"]][rank - 1]
    options = {"mode": rng.choice(["nearest", "nearest-exact", "area", *filtered * 2])}
    if options["mode"] == "lanczos":
        options["antialias"] = True
    elif options["mode"] in filtered:
        options["align_corners"] = rng.random() < 0.5
        options["antialias"] = rank == 2 and rng.random() < 0.5
    if rng.random() < 0.5:
        return "interpolate", 2, [], options | {"size": some(rng, rank, 2, 12)}
    options["scale_factor"] = [rng.choice([0.3, 0.5, 1, 1.15, 1.5, 1.7, 2]) for _ in range(rank)]
    return "interpolate", 2, [], options | {"recompute_scale_factor": rng.random() < 0.3}


def differentiated(xp, function, *inputs):
    """The results, and the gradients of a loss on the first."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    results = out if isinstance(out, tuple) else (out,)
    gradients = xp.autograd.grad(xp.sin(results[0]).sum(), inputs)
    return [*(y.detach() for y in results), *gradients]


def compare(ours, theirs):
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.shape == expected.shape
        assert_close(actual.detach(), expected.detach().numpy(), roundings=4096)


def check_random_call(family, seed, compiled):
    rng = random.Random(seed)
    rank = rng.randint(1, 3)
    name, channels, shapes, options = family(rng, rank)
    batch = some(rng, name == "interpolate" or rng.random() < 0.7, 1, 3)
    shapes = [(*batch, channels, *some(rng, rank, 7, 9)), *shapes]
    # Few distinct values, so that windows have ties.
    arrays = [np.random.default_rng(seed).integers(-4, 5, shape) / 4 for shape in shapes]

    def step(xp, *inputs):
        function = getattr(xp.nn.functional, name)
        return differentiated(xp, lambda *inputs: function(*inputs, **options), *inputs)

    def ours(x, *rest):
        return step(ol, x, *rest)

    run = ol.compile(ours, dynamic={"x": 0} if batch and seed % 2 else None) if compiled else ours
    try:
        compare(run(*map(ol.asarray, arrays)), step(torch, *map(torch.tensor, arrays)))
    except Exception as error:
        error.add_note(f"in {name} of {shapes} with {options}")
        raise


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("family", [convolution, transposed, pool, adaptive, resizing])
def test_random_geometries_give_pytorchs_values_and_gradients(family, compiled):
    for seed in range(6 if compiled else 100):
        check_random_call(family, seed, compiled)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos", "nearest-exact"])
def test_a_factor_too_small_to_change_a_size_acts_as_in_pytorch(mode):
    """Values alone: here PyTorch's gradients are not always those of its values."""
    x = np.random.default_rng(0).normal(size=(1, 2, 8, 8))
    options = {"scale_factor": (1.1, 1.5), "mode": mode, "antialias": mode == "lanczos"}
    expected = torch.nn.functional.interpolate(torch.tensor(x), **options)
    compare([F.interpolate(ol.asarray(x), **options)], [expected])


@pytest.mark.parametrize("compiled", [False, True])
def test_max_pooling_chooses_as_pytorch_does_among_nans_and_infinities(compiled):
    data = np.array([[[-np.inf, -np.inf, -np.inf, np.nan, np.nan, np.inf, 1, np.inf, np.inf]]])

    def pooled(xp, x):
        x = x.detach().requires_grad_()
        y, indices = xp.nn.functional.max_pool1d(x, 3, 1, 1, return_indices=True)
        return y.detach(), indices, *xp.autograd.grad(y, x, xp.ones_like(y))

    run = (ol.compile if compiled else lambda f: f)(lambda x: pooled(ol, x))
    for ours, theirs in zip(run(ol.asarray(data)), pooled(torch, torch.tensor(data)), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


MODULES = [
    ("Conv1d", (4, 6, 3, 2, 2, 1, 2, False, "circular"), 1),
    ("Conv2d", (4, 3, (2, 3), 1, "same", (3, 1), 1, True, "reflect"), 2),
    ("Conv2d", (4, 3, 3, 1, 1), 2),
    ("Conv3d", (4, 2, 2, 1, (1, 0, 2), 1, 1, True, "replicate"), 3),
    *((f"ConvTranspose{n}d", (4, 6, 3, 2, 1, 1, 2, True, 2), n) for n in (1, 2, 3)),
    *((f"MaxPool{n}d", (3, 2, 1, 1, True, True), n) for n in (1, 2, 3)),
    *((f"AvgPool{n}d", (3, None, 1, True, False), n) for n in (1, 2, 3)),
    *((f"Adaptive{kind}Pool{n}d", (4,), n) for kind in ("Max", "Avg") for n in (1, 2, 3)),
    *(
        (f"{kind}Pad{n}d", (padding,), n)
        for kind in ("Zero", "Reflection", "Replication", "Circular")
        for n, padding in ((1, 2), (2, (1, 0, 2, 3)), (3, 1))
    ),
    *((f"ConstantPad{n}d", (1, 2.5), n) for n in (1, 2, 3)),
    ("Upsample", (None, 1.5, "linear", True), 1),
    ("UpsamplingNearest2d", (None, 2), 2),
    ("UpsamplingBilinear2d", ((9, 4),), 2),
    ("Unfold", (2, 2, 1, 3), 2),
    ("Fold", ((4, 3), 2), 1),
]


def twins(make):
    ours, theirs = make(nn).double(), make(torch.nn).double()
    ours.load_state_dict({name: ol.asarray(x.numpy()) for name, x in theirs.state_dict().items()})
    return ours, theirs


@pytest.mark.parametrize(("name", "arguments", "rank"), MODULES)
def test_a_module_equals_pytorchs(name, arguments, rank):
    ours, theirs = twins(lambda nn: getattr(nn, name)(*arguments))
    x = np.random.default_rng(0).normal(size=(2, 4, *(6, 5, 7)[:rank]))
    compare(differentiated(ol, ours, ol.asarray(x)), differentiated(torch, theirs, torch.tensor(x)))
    if name.startswith("Conv"):
        assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("name", ["Conv2d", "ConvTranspose2d"])
def test_weights_start_in_pytorchs_range(name):
    ol.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (getattr(nn, name)(64, 512, 3, groups=2) for nn in (nn, torch.nn))
    for actual, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        for statistic in ("min", "max"):
            found, wanted = (getattr(x, statistic)().item() for x in (actual, expected))
            assert found == pytest.approx(wanted, rel=0.03)


def test_a_transposed_convolution_reaches_the_output_size_that_it_is_asked_for():
    ours, theirs = twins(lambda nn: nn.ConvTranspose2d(2, 3, 3, stride=3, padding=1))
    x = np.random.default_rng(0).normal(size=(1, 2, 4, 4))
    for size in ((10, 12), (1, 3, 11, 10)):
        compare([ours(ol.asarray(x), size)], [theirs(torch.tensor(x), size)])
    with pytest.raises(ValueError, match="ConvTranspose2d: output_size"):
        ours(ol.asarray(x), (13, 10))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(3, 4, 3, groups=2),
        lambda: nn.Conv2d(3, 4, (3, 3, 3)),
        lambda: nn.Conv2d(3, 4, 3, stride=2, padding="same"),
        lambda: nn.Conv2d(3, 4, 3, padding_mode="mirror"),
        lambda: nn.ConvTranspose2d(3, 4, 3, padding_mode="reflect"),
        lambda: nn.ZeroPad2d((1, 2)),
    ],
)
def test_bad_options_are_refused_when_a_module_is_made(make):
    with pytest.raises(ValueError):
        make()


def network(nn):
    """Wide enough for register tiles, threads and large eager calls."""
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.Tanh(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 32, 3, groups=2), nn.Tanh()),
        *(nn.ConvTranspose2d(32, 17, 3, 2), nn.Conv2d(17, 20, 3, 2, dilation=2), nn.AvgPool2d(2)),
    )


def penalty_gradients(xp, model, x):
    x = x.detach().requires_grad_()
    (slope,) = xp.autograd.grad(xp.sin(model(x)).sum(), x, create_graph=True)
    return xp.autograd.grad((slope**2).sum(), list(model.parameters()))


@pytest.mark.parametrize("dynamic", [None, 0, (0, 2, 3)])
def test_a_network_trains_through_its_gradient_at_every_size_with_one_trace(dynamic):
    ours, theirs = twins(network)

    def step(x):
        return penalty_gradients(ol, ours, x)

    run = step if dynamic is None else ol.compile(step, dynamic={"x": dynamic})
    for batch, side in ((19, 20), (1, 23), (4, 18)):
        x = np.random.default_rng(0).normal(size=(batch, 3, 20, 20 if dynamic == 0 else side))
        compare(run(ol.asarray(x)), penalty_gradients(torch, theirs, torch.tensor(x)))
    assert dynamic is None or run.stats().traces == 1


def test_a_compiled_convolution_makes_no_copy_of_its_windows():
    x, weight = ol.ones((16, 16, 8, 8)), ol.ones((32, 16, 3, 3))
    step = ol.compile(lambda x, w: differentiated(ol, partial(F.conv2d, padding=1), x, w))
    plan = str(step.explain(x, weight))
    assert "product mmmkkn float32[16, 8, 8, 3, 48, 32]" in plan
    assert "product kkkmmn float32[16, 8, 8, 3, 48, 32]" in plan


def test_autocast_lowers_convolutions():
    with ol.autocast("cpu", dtype=ol.bfloat16):
        y = nn.ConvTranspose1d(2, 2, 2)(ol.ones((2, 4))), nn.Conv2d(2, 2, 2)(ol.ones((2, 4, 4)))
    assert [x.dtype for x in y] == [ol.bfloat16] * 2
