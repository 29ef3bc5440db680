"""A traceback has the user's frames and none of ours, unless `OARLOCK_TRACEBACK=full`."""

import traceback
from pathlib import Path

import pytest
import torch

import oarlock as ol
import oarlock.torch

PACKAGE = Path(ol.__file__).parent


@pytest.fixture(autouse=True)
def default_tracebacks(monkeypatch):
    monkeypatch.delenv("OARLOCK_TRACEBACK", raising=False)


def raised(action):
    try:
        action()
    except Exception as error:
        return error
    pytest.fail("nothing was raised")


def frames(error):
    """The functions beneath `raised`: those of this file by name, and the others by their file."""
    found = traceback.extract_tb(error.__traceback__)[1:]
    return [x.name if x.filename == __file__ else Path(x.filename) for x in found]


def has_ours(error):
    return any(isinstance(x, Path) and x.is_relative_to(PACKAGE) for x in frames(error))


def mismatch(x):
    return x @ x[:1]


def leaf():
    return ol.ones(3, requires_grad=True)


class Model(ol.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = ol.nn.Sequential(ol.nn.Linear(4, 4))

    def forward(self, x):
        return self.layers(x)


class Failing(ol.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, g):
        return mismatch(g)


def under_autocast():
    with ol.autocast("cpu"):
        ol.matmul(ol.ones(2, 3), ol.ones(2, 3))


def augmented():
    x = ol.ones(3)
    x += ol.ones(2)


def hooked():
    x = leaf()
    x.register_hook(mismatch)
    (x * 2).sum().backward()


def picked(x, i):
    return x[i]


MISTAKES = {
    "function": (lambda: ol.add(ol.ones(2), ol.ones(3)), []),
    "keyword": (lambda: ol.ones(2).sum(dims=3, nothing=1), []),
    "operator": (lambda: ol.ones(2) + ol.ones(3), []),
    "reflected": (lambda: 2 @ ol.ones(3), []),
    "in place": (lambda: ol.ones(2).mul_(ol.ones(3)), []),
    "augmented": (lambda: augmented(), ["augmented"]),
    "subscript": (lambda: ol.ones(2)[ol.tensor([5])], []),
    "item": (lambda: ol.ones(2).item(), []),
    "truth": (lambda: bool(ol.ones(2)), []),
    "to": (lambda: ol.ones(2).to("tpu"), []),
    "attribute": (lambda: ol.ones(2).T, []),
    "library": (lambda: ol.linalg.cholesky(-ol.eye(2)), []),
    "autocast": (lambda: under_autocast(), ["under_autocast"]),
    "no_grad": (lambda: ol.no_grad(mismatch)(leaf()), ["mismatch"]),
    "module": (lambda: Model()(ol.ones(3)), ["forward"]),
    "backward": (lambda: leaf().backward(), []),
    "autograd.grad": (lambda: ol.autograd.grad(leaf().sum(), leaf()), []),
    "hook": (lambda: hooked(), ["hooked", "mismatch"]),
    "Function": (lambda: Failing.apply(leaf()).sum().backward(), ["backward", "mismatch"]),
    "grad": (lambda: ol.func.grad(mismatch)(ol.ones(3)), ["mismatch"]),
    "vjp": (lambda: ol.func.vjp(mismatch, ol.ones(3)), ["mismatch"]),
    "pull back": (lambda: ol.func.vjp(ol.sin, ol.ones(3))[1](ol.ones(2)), []),
    "jvp": (lambda: ol.func.jvp(mismatch, (ol.ones(3),), (ol.ones(3),)), ["mismatch"]),
    "vmap": (lambda: ol.func.vmap(mismatch)(ol.ones(2, 3)), ["mismatch"]),
    "hessian": (lambda: ol.func.hessian(mismatch)(ol.ones(3)), ["mismatch"]),
    "functional_call": (lambda: ol.func.functional_call(Model(), {}, ol.ones(3)), ["forward"]),
    "tracing": (lambda: ol.compile(mismatch)(ol.ones(3)), ["mismatch"]),
    "tracing a module": (lambda: ol.compile(Model())(ol.ones(3)), ["forward"]),
    "explain": (lambda: ol.compile(mismatch).explain(ol.ones(3)), ["mismatch"]),
    "running": (lambda: ol.compile(picked)(ol.ones(3), ol.tensor([7])), []),
    "custom_op": (lambda: ol.custom_op(mismatch)(ol.ones(3)), ["mismatch"]),
    "load": (lambda: ol.load(Path(__file__)), []),
    "torch tracing": (lambda: oarlock.torch.compile(mismatch)(torch.ones(3)), ["mismatch"]),
    "torch running": (lambda: oarlock.torch.compile(picked)(torch.ones(3), torch.tensor([7])), []),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_only_the_users_frames_remain_and_the_error_is_the_same(name, monkeypatch):
    action, inner = MISTAKES[name]
    error = raised(action)
    assert frames(error) == ["<lambda>", *inner]
    monkeypatch.setenv("OARLOCK_TRACEBACK", "full")
    whole = raised(action)
    assert has_ours(whole)
    assert (type(error), str(error)) == (type(whole), str(whole))


def test_the_layers_of_a_pytorch_model_remain():
    model = oarlock.torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 4)))
    error = raised(lambda: model(torch.ones(3)))
    assert not has_ours(error) and frames(error)[-1].name == "linear.py"


@pytest.mark.parametrize("transform", [ol.compile, ol.func.grad])
def test_the_cause_and_the_notes_remain(transform):
    def annotated(x):
        try:
            return mismatch(x)
        except ValueError as cause:
            error = KeyError("mine")
            error.add_note("a note")
            raise error from cause

    error = raised(lambda: transform(annotated)(ol.ones(3)))
    assert (type(error), error.args, error.__notes__) == (KeyError, ("mine",), ["a note"])
    assert frames(error) == ["<lambda>", "annotated"]
    assert type(error.__cause__) is ValueError and frames(error.__cause__) == ["mismatch"]


def test_a_traced_function_may_catch_the_error_of_a_module():
    model = Model()

    @ol.compile
    def forgiving(x):
        try:
            return model(x)
        except ValueError:
            return x + 1

    assert [forgiving(ol.ones(3)).tolist() for _ in range(2)] == [[2, 2, 2]] * 2
    assert forgiving.stats().traces == 1


def test_an_error_that_we_did_not_mean_keeps_our_frames(monkeypatch):
    monkeypatch.delattr("oarlock.ops.elementwise.lifting.bind")
    error = raised(lambda: ol.ones(2) * ol.ones(2))
    assert type(error) is NameError and frames(error)[-1].name == "lifting.py"
