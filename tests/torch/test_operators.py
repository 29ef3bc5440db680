"""The operator table against PyTorch's kernels, at the edges that OpInfo's samples miss."""

import itertools
import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import oarlock as ol
import oarlock.torch
from oarlock.primitives.indexing import gather, index_put
from oarlock.torch.dtypes import OURS
from oarlock.torch.operators import DECOMPOSITIONS, LOWERINGS
from tests.graphs import graph_of
from tests.torch.lowered import Compared, lowered

aten = torch.ops.aten

REALS = [-math.inf, -100, -3, -1, -0.5, -0.0, 0.0, 0.5, 1, 2, 3, 100, math.inf, math.nan]
INTEGERS = [-128, -7, -2, -1, 0, 1, 2, 3, 7, 127]
NUMBERS = [-1, 0, 2, 300, 0.5, -0.5, True]


def _kinds(op):
    """The types of the arguments that must be given."""
    return [str(a.type) for a in op._schema.arguments if not a.has_default_value()]


def _is_elementwise(op):
    by_name = op.name().endswith(("_backward", "_forward", "shrink", "elu", "swish", "sigmoid"))
    kinds = set(_kinds(op)) - {"bool"}
    is_plain = kinds <= {"Tensor", "number"} and not any(
        x in op.name() for x in ("pool", "foreach")
    )
    return is_plain and (by_name or torch.Tag.pointwise in op.tags) and not op._schema.is_mutable


ELEMENTWISE = [op for op in LOWERINGS | DECOMPOSITIONS if _is_elementwise(op)]
ELEMENTWISE = [op for op in ELEMENTWISE if op.overloadpacket is not aten.clamp]


def edges(dtype):
    return torch.tensor(REALS if dtype.is_floating_point else INTEGERS).to(dtype)


def agreeing_calls(op, cases):
    """How many of the cases PyTorch accepts. The table must agree on all of those."""
    accepted = 0
    for args in cases:
        try:
            op(*args)
        except (RuntimeError, TypeError):
            continue
        with Compared() as compared:
            op(*args)
        assert not compared.faults
        accepted += 1
    return accepted


def edge_cases(op, dtypes):
    kinds, numbers = _kinds(op), NUMBERS
    # At NaN, at -0 and near overflow, the vector and scalar loops of these kernels disagree.
    is_tame = op.name().endswith("_backward") or op is aten.gelu.default
    numbers = [n for n in numbers if n < 100 or not is_tame] if "number" in kinds else [0]
    for dtype, number in itertools.product(dtypes, numbers):
        values = edges(dtype)
        values = values[values.isfinite()] + values.new_zeros(()) if is_tame else values
        for chosen in [values] if dtype.is_floating_point else [values, values[values != 0]]:
            grids = torch.meshgrid(*[chosen] * kinds.count("Tensor"), indexing="ij")
            given = {"Tensor": map(torch.clone, grids), "number": itertools.repeat(number)}
            yield [next(given[kind]) if kind in given else False for kind in kinds]


@pytest.mark.parametrize("op", ELEMENTWISE, ids=str)
def test_edge_values(op):
    dtypes = torch.float64, torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool
    assert agreeing_calls(op, edge_cases(op, dtypes))


def test_clamp_at_edge_values():
    x, low, high = torch.meshgrid(*[edges(torch.float32)] * 3, indexing="ij")
    bounds = [None, *NUMBERS, math.nan]
    assert agreeing_calls(aten.clamp.Tensor, [(x, low, high), (x, None, high), (x, low)]) == 3
    inputs = edges(torch.float32), edges(torch.int64)
    assert agreeing_calls(aten.clamp.default, itertools.product(inputs, bounds, bounds)) > 100


@pytest.mark.parametrize("name", ["add", "mul", "div", "lt", "eq", "remainder", "copysign"])
def test_promotion(name):
    dtypes = torch.bool, torch.uint8, torch.int32, torch.float16, torch.float32, torch.float64
    vectors = [torch.tensor([0.1, 1, 100]).to(dtype) for dtype in dtypes]
    points = [torch.tensor(n, dtype=torch.float64).to(dtype) for dtype in dtypes for n in (0.1, 3)]
    cases = itertools.product(vectors + points[1::2], [*vectors, *points, 0.1, 3, True])
    assert agreeing_calls(getattr(aten, name).Tensor, cases) > 100


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "floor_divide"])
def test_half_tensors_with_numbers_beyond_their_range(name):
    x = torch.tensor([-60000, 0.01, 60000], dtype=torch.float16)
    numbers = 70000, 1e-9, torch.tensor(70000.0)
    op = aten.floor_divide.default if name == "floor_divide" else getattr(aten, name).Tensor
    assert agreeing_calls(op, [(x, n) for n in numbers]) == 3


def test_a_comparison_rounds_a_number_to_the_default_dtype():
    x = torch.tensor([2**24 + 1])
    assert lowered(aten.eq.Scalar, ol.bool, (x, 2.0**24), {}).item()
    torch.set_default_dtype(torch.float64)
    try:
        assert not lowered(aten.eq.Scalar, ol.bool, (x, 2.0**24), {}).item()
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("op", [aten.sign.default, aten.remainder.Tensor, aten.pow.Tensor_Scalar])
def test_signs_of_zeros(op):
    x = torch.tensor([-4.0, -0.0, 0.0, 4.0])
    args = {"aten::sign": (x,), "aten::pow.Tensor_Scalar": (x[1:], 0.5)}.get(op.name(), (x, -x[3:]))
    assert torch.equal(lowered(op, ol.float32, args, {}).signbit(), op(*args).signbit())


X, BEFORE = torch.ones(3, 2), torch.tensor([0, -1, 1])
CELLS = BEFORE[:, None].repeat(1, 2)


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (aten.index_select.default, (X, 0, BEFORE)),
        (aten.index_add.default, (X, 0, BEFORE, X)),
        (aten.index_copy.default, (X, 0, BEFORE, X)),
        (aten.embedding.default, (X, BEFORE)),
        (aten.gather.default, (X, 0, CELLS)),
        (aten.scatter.src, (X, 0, CELLS, X)),
        (aten.scatter_add.default, (X[:, 0], 0, BEFORE, X[:, 0])),
        (aten.scatter_reduce.two, (X, 0, CELLS, X, "amax")),
        (aten.nll_loss_forward.default, (X, BEFORE, None, 1, -100)),
        (aten.floor_divide.default, (BEFORE, BEFORE)),
        (aten.remainder.Tensor, (BEFORE, BEFORE)),
        (aten.fmod.Scalar, (BEFORE, 0)),
    ],
    ids=lambda x: str(x) if callable(x) else "",
)
def test_negative_indices_and_integer_division_by_zero_are_errors(op, args):
    with pytest.raises((IndexError, RuntimeError)):
        op(*args)
    with pytest.raises((IndexError, RuntimeError), match=r"out of range|divided by 0"):
        oarlock.torch.compile(lambda *args: op(*args))(*args)


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (aten.mm.default, (X, X.T.double())),
        (aten.index_put.default, (X, [BEFORE], X.double())),
        (aten.index_add.default, (X, 0, BEFORE.abs(), X.double())),
        (aten.fill.Scalar, (X, 1e300)),
        (aten.max.default, (X[:0],)),
        (aten.sub.Tensor, (X, True)),
        (aten.clamp.default, (BEFORE.byte(), -1, 300)),
        (aten.softplus.default, (BEFORE,)),
        (aten.silu.default, (BEFORE,)),
        (aten.var.correction, (BEFORE,)),
        (aten.convolution.default, (X[None], X[None].double(), None, [1], [0], [1], False, [0], 1)),
    ],
    ids=lambda x: str(x) if callable(x) else "",
)
def test_what_pytorch_refuses_is_left_to_it(op, args):
    with pytest.raises(RuntimeError):
        op(*args)
    assert lowered(op, OURS[args[0].dtype], args, {}) is NotImplemented


@pytest.mark.parametrize("name", ["scatter_add", "scatter", "scatter_reduce", "gather"])
def test_an_expanded_index_moves_whole_rows(name):
    op, rest = {
        "scatter_add": (aten.scatter_add.default, ()),
        "scatter": (aten.scatter.src, ()),
        "scatter_reduce": (aten.scatter_reduce.two, ("mean",)),
        "gather": (aten.gather.default, None),
    }[name]

    def call(function, x, index, source):
        index = index[:, None, None].expand(source.shape)
        return function(x, 0, index, *(() if rest is None else (source, *rest)))

    ours = partial(call, partial(LOWERINGS[op], ol.float32))
    given = torch.randn(4, 2, 3), torch.tensor([3, 0, 3, 1, 3]), torch.randn(5, 2, 3)
    args = [ol.asarray(x.numpy()) for x in given]
    lookups = [n for n in graph_of(ours, *args).nodes() if n.primitive in (gather, index_put)]
    assert lookups
    assert all([x.shape for x in n.operands if x.shape == (5,)] == [(5,)] for n in lookups)
    torch.testing.assert_close(torch.tensor(ol.compile(ours)(*args).numpy()), call(op, *given))


def assert_all_lowered(function):
    with Compared() as compared:
        function()
    assert not compared.faults
    assert compared.checked
    left = [op for op in compared.left if torch.Tag.nondeterministic_seeded not in op.tags]
    assert not [op for op in left if op.namespace == "aten" and "_local_scalar" not in op.name()]


def differentiate(model, x, order):
    x.requires_grad_()
    loss = model(x).square().sum()
    if order == 2:
        loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    loss.backward()


@pytest.mark.parametrize("training", [True, False])
def test_a_convolutional_network_to_second_order(training):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.MaxPool2d(3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")),
        *(nn.ConvTranspose2d(4, 4, 2, groups=2), nn.GroupNorm(2, 4), nn.SiLU()),
        *(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3)),
    )
    model.double().train(training)
    assert_all_lowered(lambda: differentiate(model, torch.randn(2, 2, 11, 11).double(), 2))


@pytest.mark.parametrize("shared_heads", [1, 2])
@pytest.mark.parametrize("is_causal", [False, True])
def test_a_language_model(shared_heads, is_causal):
    torch.manual_seed(0)
    embed, norm = nn.Embedding(7, 8, padding_idx=1).double(), nn.LayerNorm(8).double()
    tokens, mask = torch.randint(7, (2, 5)), torch.rand(5, 5) < 0.6
    mask[2] = False

    def step():
        q = norm(embed(tokens)).view(2, 5, 2, 4).transpose(1, 2)
        k, v = F.gelu(q[:, :shared_heads], approximate="tanh"), q[:, -shared_heads:].tanh()
        options = {"is_causal": True} if is_causal else {"attn_mask": mask}
        h = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
        logits = h.transpose(1, 2).flatten(2) @ embed.weight.T
        F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), ignore_index=3).backward()

    assert_all_lowered(step)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "NAdam", "RAdam"])
def test_optimizers_and_clipping(name, foreach):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Softplus(), nn.Linear(4, 1)).double()
    options = {"SGD": {"momentum": 0.9}, "Adam": {"amsgrad": True}}.get(name, {})
    optimizer = getattr(torch.optim, name)(model.parameters(), 0.1, foreach=foreach, **options)

    def train():
        for _ in range(2):
            optimizer.zero_grad(set_to_none=False)
            differentiate(model, torch.randn(5, 3).double(), 1)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=foreach)
            nn.utils.clip_grad_value_(model.parameters(), 0.03, foreach=foreach)
            optimizer.step()

    assert_all_lowered(train)
