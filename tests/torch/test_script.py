"""The TorchScript interpreter, against PyTorch's own and under symbolic sizes."""

import enum
import io
import math
from typing import Any, NamedTuple, Optional, Union

import pytest

torch = pytest.importorskip("torch")

from torch import Tensor, nn  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from oarlock.ir.origin import TraceError  # noqa: E402
from oarlock.torch.script import interpret  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


class Direct:
    def __init__(self):
        self.written = []

    def get(self, owner, name):
        return owner.getattr(name)

    def set(self, owner, name, value):
        self.written.append(name)
        owner.setattr(name, value)


def run(scripted, *args, **kwargs):
    callee = scripted._c._get_method("forward") if isinstance(scripted, nn.Module) else scripted
    return interpret(callee, args, kwargs, Direct())


def reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    file.seek(0)
    return torch.jit.load(file)


def assert_same(got, expected):
    if isinstance(expected, Tensor):
        torch.testing.assert_close(got, expected, equal_nan=True)
        assert got.requires_grad == expected.requires_grad
    elif isinstance(expected, list | tuple):
        assert type(got).__name__ == type(expected).__name__
        assert getattr(got, "_fields", None) == getattr(expected, "_fields", None)
        for a, b in zip(got, expected, strict=True):
            assert_same(a, b)
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    else:
        assert repr(got) == repr(expected)


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_general(scripted, make_input, sizes=(7, 12, 31)):
    """One symbolic trace serves other sizes."""
    graph = make_fx(
        lambda x: run(scripted, x), tracing_mode="symbolic", _allow_non_fake_inputs=True
    )(make_input(sizes[0]))
    traced_input = next(iter(graph.graph.nodes)).meta["val"]
    assert traced_input.shape[0].node.expr.is_Symbol
    for size in sizes:
        x = make_input(size)
        torch.testing.assert_close(graph(x), scripted(x))


class Pair(NamedTuple):
    first: Tensor
    rest: tuple[int, float]


class Color(enum.Enum):
    RED = 1
    BLUE = 2


@torch.jit.script
class Counter:
    def __init__(self, start: int):
        self.count = start
        self.seen: list[int] = []

    def step(self, by: int) -> int:
        self.count += by
        self.seen.append(by)
        return self.count

    def __enter__(self) -> int:
        return self.step(10)

    def __exit__(self, kind: Any, value: Any, traceback: Any) -> None:
        self.step(100)


@torch.jit.interface
class Stepper:
    def step(self, by: int) -> int:
        pass


def control_flow(x: Tensor):
    total, i = x[0], 0
    while i < 9:
        i += 1
        if i % 2 == 0:
            continue
        if i > 6:
            break
        total = total + i
    for j in range(8, 1, -3):
        for k, row in enumerate(x):
            if k == 2:
                return total * j + row
    return total


def lists(x: Tensor):
    a = list(x.shape) + [5, 1] * 2
    b = a
    b.append(9)
    a.insert(-1, 4)
    a.remove(1)
    a[-2] = a.pop(0)
    del a[1]
    a.extend(a[::-2])
    a += [2]
    c = a.copy()
    c.sort(reverse=True)
    empty: list[float] = []
    rows: list[list[float]] = x.tolist()
    facts = (a == b, a != c, 9 in a, a.count(9), a.index(9), min(a), max(a), sum(a), sum(empty))
    return a, c, sorted(a), facts, any([False, True]), rows, 2 * [x]


def dicts(x: Tensor):
    table = {"a": x, "b": x + 1, "c": x + 2}
    table["a"] = table.get("z", x * 3)
    table.setdefault("d", x)
    table.update({"b": -x, "e": x})
    del table["c"]
    first = table.popitem()
    return table, first, table.get("y"), list(table.keys()), table.pop("d"), {len(x): 1.5}


def strings(x: Tensor):
    name = f"{x.shape} {1.0} {0.1} {True} {(1, 'a')} {None} {x.dtype} {1e20} {x.device}"
    percents = "%d and %s, %f" % (3, 2.0, 0.5)  # noqa: UP031
    return name, percents, name.upper().split(" "), "-".join(["a", "b"]), name[1:4], str(-2.5)


def arithmetic(x: Tensor):
    n = -x.size(0)
    whole = (n // 3, n % 3, n**2, n / 0, round(2.5), int(-2.7), n >> 1, divmod(n, 3), abs(n))
    return whole, math.sqrt(n), math.floor(n / 3), 7.5 // 2, math.log(0.0), max(n, 0.5)


def kinds(x: Tensor):
    y = torch.zeros(2, dtype=x.dtype, device=x.device, layout=x.layout)
    empty: list[int] = []
    made = (torch.tensor([[1, 2]]), torch.tensor(0.5), torch.tensor(empty), torch.as_tensor(x))
    converted = (x.to(torch.float64), x.to("cpu"), x.long(), x.to(y), x.cpu(), x.T, x.mT)
    facts = (x.dtype, x.dtype == torch.float32, torch.result_type(x, 1), x.device.type, x.is_cuda)
    return y, made, converted, facts, x.contiguous(), x.is_contiguous(), x.stride(), x.dim()


def indexing(x: Tensor):
    y = x.clone()
    index = torch.tensor([2, 0])
    y[index] = x[:2] * 2
    y[1, 1:] = 7
    y[y > 6] = -1.0
    y[0] += 1
    return (
        y,
        x[index],
        x[:, index],
        x[..., None],
        x.split([1, 3]),
        int(y[1, 1]),
        float(y[0, 0]),
        bool(y[1, 1]),
    )


def objects(x: Tensor):
    counter = Counter(len(x))
    with counter as inside:
        counter.step(1)
    stepper = torch.jit.annotate(Stepper, counter)
    return inside, stepper.step(2), counter.seen, Pair(x, (1, 2.0)), Color.BLUE.value


def describe(value: Union[int, list[int], list[str], Tensor, None]) -> int:  # noqa: UP007
    if value is None:
        return 0
    if isinstance(value, int):
        return 1
    if torch.jit.isinstance(value, list[str]):
        return 2
    return 3


def describe_any(value: Any) -> int:
    if torch.jit.isinstance(value, list[int]):
        return 1
    return 2 if isinstance(value, float) else 3


def unions(x: Tensor):
    known = [describe(None), describe(3), describe(["a"]), describe(x.shape), describe(x)]
    return known, describe_any(x.shape), describe_any(1.0), describe_any([x])


def forks(x: Tensor):
    futures = [torch.jit.fork(control_flow, x * i) for i in range(2)]
    return [torch.jit.wait(future) for future in futures]


@torch.jit.ignore
def in_python(x: Tensor, sizes: list[int]) -> tuple[Tensor, float]:
    return x * sum(sizes), len(sizes)


def calls_python(x: Tensor):
    return in_python(x, x.shape)


def derivatives(x: Tensor):
    x = x.detach().requires_grad_(True)
    with torch.no_grad():
        scale = x * 2
    energy = (x.sin() * scale).sum()
    (force,) = torch.autograd.grad([energy], [x], create_graph=True)
    assert force is not None
    force.square().sum().backward()
    return scale, force, x.grad, torch.is_grad_enabled()


PROGRAMS = [
    control_flow, lists, dicts, strings, arithmetic, kinds, indexing, objects, unions, forks,
    calls_python, derivatives,
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_function_gives_what_the_jit_gives(program):
    scripted = torch.jit.script(program)
    assert_same(run(scripted, sample(4, 3)), scripted(sample(4, 3)))


@pytest.mark.parametrize("program", [p for p in PROGRAMS if p is not calls_python])
def test_so_does_a_saved_one(program):
    loaded = reloaded(torch.jit.script(program))
    assert_same(run(loaded, sample(4, 3)), loaded(sample(4, 3)))


def test_arguments_are_converted_and_copied():
    @torch.jit.script
    def function(sizes: list[int], scale: float, dtype: torch.dtype, counter: Counter, k: int = 3):
        sizes.append(counter.step(k))
        return sizes, scale, torch.ones(1, dtype=dtype), counter

    sizes, counter = [1], Counter(5)
    *got, returned = run(function, sizes, 2, counter=counter, dtype=torch.int16)
    assert_same(got, [[1, 8], 2.0, torch.ones(1, dtype=torch.int16)])
    assert (sizes, counter.count, type(returned), returned.seen) == ([1], 5, Counter, [3])
    for args in [([1], 2.0), (["a"], 2.0, 0, counter), ([1], 2.0, 0, counter, 1, 1)]:
        with pytest.raises(RuntimeError, match="Declaration"):
            run(function, *args)


def failing(x: Tensor, case: int):
    with torch.no_grad():
        if case == 0:
            raise ValueError(f"bad size {x.size(0)}")
        assert case != 1, "not one"
        if case == 2:
            return x[10]
        if case == 3:
            return [x][case]
        if case == 4:
            return {"a": x}["b"]
        return x * (1 // (case - 5))


@pytest.mark.parametrize(
    ("case", "message"),
    list(
        enumerate(
            [
                "ValueError: bad size 4",
                "not one",
                "of range",
                "of range",
                "KeyError",
                "by (0|zero)",
            ]
        )
    ),
)
def test_errors_keep_their_types_and_messages(case, message):
    scripted = torch.jit.script(failing)
    with pytest.raises(Exception, match=message) as expected:
        scripted(sample(4), case)
    with pytest.raises(expected.type, match=message) as got:
        run(scripted, sample(4), case)
    assert got.type is expected.type
    assert "test_script.py" in str(got.value)
    assert torch.is_grad_enabled()


def test_what_cannot_be_repeated_is_refused_with_its_line():
    @torch.jit.script
    def seeded(x: Tensor):
        torch.manual_seed(0)
        return x

    with pytest.raises(TraceError, match=r"(?s)manual_seed.*test_script\.py\", line \d+"):
        run(seeded, sample(2))


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


class Stateful(nn.Module):
    chosen: Layer
    history: list[Tensor]
    counts: dict[str, list[int]]
    last: Optional[Tensor]  # noqa: UP045

    def __init__(self):
        super().__init__()
        self.chosen = nn.Tanh()
        self.layers = nn.ModuleList([nn.ReLU(), nn.Sigmoid()])
        self.norm = nn.BatchNorm1d(3)
        self.history, self.counts, self.last = [], {"calls": [0]}, None
        self.calls, self.fixed, self.counter = 0, [1, 2], Counter(0)

    def forward(self, x: Tensor):
        layer: Layer = self.layers[self.calls % 2]
        y = layer.forward(self.chosen.forward(self.norm(x))) * self.fixed[1]
        self.history.append(y.detach())
        self.counts["calls"][0] += self.counter.step(2)
        self.calls += 1
        previous, self.last = self.last, x
        return y, previous, len(self.history), self.counts


@pytest.mark.parametrize("prepare", [lambda module: module, reloaded])
def test_writes_to_attributes_reach_the_module(prepare):
    ours, theirs = (prepare(torch.jit.script(Stateful())) for _ in range(2))
    for size in (4, 5, 6):
        assert_same(run(ours, sample(size, 3)), theirs(sample(size, 3)))
    assert_same(dict(ours.state_dict()), dict(theirs.state_dict()))
    assert_same(ours.history, theirs.history)
    attributes = Direct()
    interpret(ours._c._get_method("forward"), (sample(4, 3),), {}, attributes)
    assert sorted(attributes.written) == ["calls", "counter", "counts", "history", "last"]


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = [1]


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    @torch.jit.ignore
    def doubled(self) -> None:
        self.inner.items = [2 * item for item in self.inner.items]

    def forward(self):
        self.inner.items.append(2)
        self.inner.items.append(3)
        self.doubled()
        self.inner.items.append(7)
        return self.inner.items


def test_python_code_and_scripted_code_see_each_others_writes():
    module = torch.jit.script(Outer())
    assert run(module) == module.inner.items == [2, 4, 6, 7]


def test_attributes_that_would_share_a_list_are_refused():
    class Sharing(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = [1], [2]

        def forward(self):
            self.a = self.b

    with pytest.raises(TraceError, match="share"):
        run(torch.jit.script(Sharing()))


def test_a_custom_operator_is_called():
    with torch.library._scoped_library("oarlock_script_test", "FRAGMENT") as library:
        library.define("scale(Tensor x, *, float by=2.0, ScalarType? dtype=None) -> Tensor")
        library.impl("scale", lambda x, *, by=2.0, dtype=None: (x * by).to(dtype), "CPU")

        @torch.jit.script
        def function(x: Tensor):
            return torch.ops.oarlock_script_test.scale(x, by=3.0, dtype=torch.float64)

        assert_same(run(function, sample(3)), (sample(3) * 3).double())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.SiLU(),
            nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.LayerNorm(16),
            nn.Dropout(), nn.Linear(16, 6),
        )  # fmt: skip

    def forward(self, x):
        y = self.features(x).tanh()
        a, b = y.reshape(y.size(0) * 2, 3).chunk(2, dim=1)
        return torch.einsum("ni,nj->nij", a, b).reshape(x.size(0), -1) / x.size(0)


FORMS = {
    "scripted": torch.jit.script,
    "saved": lambda module: reloaded(torch.jit.script(module)),
    "frozen": lambda module: torch.jit.freeze(torch.jit.script(module)),
    "traced": lambda module: torch.jit.trace(module, sample(3, 2, 4, 4)),
    "traced and saved": lambda module: reloaded(torch.jit.trace(module, sample(3, 2, 4, 4))),
}


def with_derivatives(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    return y, first, torch.autograd.grad(first.square().sum(), x)


@pytest.mark.parametrize("form", FORMS)
def test_a_network_and_its_derivatives(form):
    module, x = FORMS[form](Network().eval()), sample(5, 2, 4, 4)
    assert_same(with_derivatives(lambda x: run(module, x), x), with_derivatives(module, x))
    assert_general(module, lambda n: sample(n, 2, 4, 4))


def size_arithmetic(x: Tensor):
    n = len(x)
    sizes = [n // 2, -n // 3, -n % 4, x.numel() - 1, max(n, 9), min([n, 20]), n << 1, abs(2 - n)]
    sizes += [int(n / 2), math.ceil(n / 4), math.floor(-n / 4), sum(x.shape), n >> 1]
    ratios = [n / 2, n**2, n**-0.5, math.sqrt(n), float(n) * 0.5, n // 2.5, 1.5 - n]
    if n > 1 and x.shape[1:] == [3] and not n < 0:
        x = x.reshape(x.shape[:-1] + [1, 3]).expand(n, n + 1, 3)  # noqa: RUF005
    return torch.tensor(sizes), torch.tensor(ratios), x.sum(1) + torch.arange(n)[:, None]


def test_arithmetic_on_sizes_stays_symbolic():
    assert_general(torch.jit.script(size_arithmetic), lambda n: sample(n, 3))


@pytest.mark.parametrize("prepare", [lambda module: module, reloaded])
def test_a_traced_module_keeps_its_sizes_symbolic(prepare):
    def function(x):
        n = x.size(0)
        m = (2 * n + x.size(1) - 1) // 2
        m += 1
        k = torch.div(100 - n, 3, rounding_mode="trunc") + n % 2
        return x.new_ones(m, k) * n, torch.arange(n), x.view(x.numel())[: n - 1] / n

    assert_general(prepare(torch.jit.trace(function, sample(4, 3))), lambda n: sample(n, 3))


def test_a_size_that_is_overwritten_through_a_view_is_read_again():
    @torch.jit.script
    def function(x: Tensor):
        n = torch.ops.prim.NumToTensor(x.size(0)) + 1
        n.view(1).mul_(2)
        return int(n)

    assert run(function, sample(5)) == function(sample(5)) == 12


def test_e3nn_layers():
    o3 = pytest.importorskip("e3nn.o3")
    from e3nn.util.jit import compile

    class Convolution(nn.Module):
        def __init__(self):
            super().__init__()
            self.product = o3.FullyConnectedTensorProduct("0e+1o", "0e+1o", "2x0e+2x1o")
            self.linear = o3.Linear("2x0e+2x1o", "0e+1o")

        def forward(self, x):
            return self.linear(self.product(x, x + 1))

    module, x = reloaded(torch.jit.script(compile(Convolution()))), sample(5, 4)
    assert_same(with_derivatives(lambda x: run(module, x), x), with_derivatives(module, x))
    assert_general(module, lambda n: sample(n, 4), sizes=(17, 12, 31))
