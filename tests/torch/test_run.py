"""Programs give the same results under `oarlock run`, and its report says what it did."""

import copy
import gc
import inspect
import io
import json
import os
import random
import re
import subprocess
import sys
import weakref
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import oarlock.torch
from oarlock.torch import run


@pytest.fixture
def both_ways(monkeypatch):
    """Runs a function eagerly and as `oarlock run` would, compares, and gives the report."""

    def compare(program):
        def seeded():
            torch.manual_seed(0)
            random.seed(0)
            return program()

        expected = seeded()
        with monkeypatch.context() as patch:
            patch.setattr(nn.Module, "__call__", run._call)
            patch.setattr(run, "_records", [])
            for name in "_called_once", "_weightless", "_precompiled":
                patch.setattr(run, name, Counter())
            torch.testing.assert_close(seeded(), expected)
            return "\n".join(run.report())

    return compare


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, x):
        return self.body(x)


def trained(model, steps=5):
    optimizer, criterion, losses = torch.optim.SGD(model.parameters(), 0.1), nn.MSELoss(), []
    for step in range(steps):
        x = torch.randn(5 + step, 3)
        loss = criterion(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return losses, model.state_dict()


def test_only_the_outermost_module_with_parameters_is_compiled(both_ways):
    assert both_ways(lambda: trained(Net())).splitlines() == [
        "compiled Net: 4 calls, 2 traces, 4 compiles",
        "  last traced because: no longer true: x has shape (6, 3)",
        "left to PyTorch, with no parameters: MSELoss",
    ]


def test_calls_that_build_a_model_run_in_pytorch(both_ways):
    class Probed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(3, 6)
            width = self.first(torch.zeros(1, 3)).shape[1]
            self.rest = nn.Sequential(nn.Linear(width, 2), nn.LazyLinear(1))

        def forward(self, x):
            return self.rest(self.first(x))

    report = both_ways(lambda: trained(Probed()))
    assert "compiled Probed: 4 calls" in report and "called only once: Linear" in report


def test_a_module_that_cannot_be_captured_hands_over_to_its_children(both_ways):
    class Noisy(Net):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(()))

        def forward(self, x):
            self.count += torch.rand(())
            return self.body(x) * random.random()

    line = inspect.getsourcelines(Noisy.forward)[1] + 2
    report = both_ways(lambda: trained(Noisy(), 6))
    assert f"Noisy ran in PyTorch: {__file__}:{line}: " in report
    assert "compiled Sequential: 3 calls" in report


def test_the_programs_own_error_is_raised_and_its_module_stays_compiled(both_ways):
    def program():
        model = Net()
        trained(model, 2)
        with pytest.raises(RuntimeError, match="cannot be multiplied") as caught:
            model(torch.ones(2, 7))
        assert caught.value.__context__ is None
        return trained(model, 2)

    report = both_ways(program)
    assert "compiled Net" in report and "ran in PyTorch" not in report


def test_a_module_that_is_traced_at_every_call_goes_back_to_pytorch(both_ways, monkeypatch):
    class Named(Net):
        def forward(self, x, name):
            return self.body(x) * len(name)

    def program():
        model = Named()
        return [model(torch.ones(3), "x" * length) for length in range(6)]

    monkeypatch.setattr(run, "_PATIENCE", 3)
    assert re.search("Named ran in PyTorch: it was traced again.*name", both_ways(program))


def test_a_trainers_replacement_for_forward_runs_at_every_step(both_ways):
    def program():
        outer, lines = nn.Sequential(Net()), io.StringIO()
        outer.forward = lambda x: print("step", file=lines) or outer[0](x)
        return trained(outer), lines.getvalue().count("step")

    assert "compiled Net: 4 calls" in both_ways(program)


def test_copies_have_their_own_weights_and_can_be_freed(both_ways):
    def program():
        model = Net()
        trained(model)
        twin, reference = copy.deepcopy(model), weakref.ref(model)
        results = trained(twin), copy.deepcopy(trained(model))
        del model
        gc.collect()
        assert reference() is None
        return results

    assert "compiled Net (2 modules): 13 calls" in both_ways(program)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "convert",
    [
        lambda model, x: torch.jit.script(model),
        lambda model, x: torch.jit.trace(model, x),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.compile(model, backend="eager", fullgraph=True),
        lambda model, x: torch.func.vmap(torch.func.jacrev(model)),
    ],
    ids=["script", "trace", "fx", "export", "dynamo", "func"],
)
def test_a_trained_model_can_be_converted(convert, both_ways):
    def program():
        model = Net()
        trained(model, 2)
        converted = convert(model, torch.randn(4, 3))
        return [converted(torch.randn(4, 3)) for _ in range(3)]

    report = both_ways(program)
    assert "compiled Net" in report and "ran in PyTorch" not in report


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant, both_ways):
    def program():
        model, x = Net(), torch.randn(4, 3, requires_grad=True)
        for _ in range(3):
            checkpoint(model, x, use_reentrant=reentrant).sum().backward()
        return x.grad, [weight.grad for weight in model.parameters()]

    both_ways(program)


def test_what_the_program_compiles_itself_is_left_alone(both_ways):
    def program():
        inner = Net()
        step = oarlock.torch.compile(lambda x: inner(x) + 1)
        return trained(oarlock.torch.compile(Net())), [step(torch.ones(3)) for _ in range(3)]

    report = both_ways(program)
    assert "compiled by the program itself: Net" in report and "compiled Net" not in report


DISTRIBUTED = """
import json, os, sys
import torch
from torch import distributed, nn

class Frames(torch.utils.data.Dataset):
    transform = nn.Linear(3, 3).requires_grad_(False)
    def __len__(self):
        return 12
    def __getitem__(self, i):
        return self.transform(torch.arange(3.0) * (i + rank) / 12)

rank = int(os.environ["RANK"])
distributed.init_process_group("gloo", "file://" + sys.argv[1] + ".store", rank=rank, world_size=2)
torch.manual_seed(0)
Frames.transform.reset_parameters()
model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
wrapped = nn.parallel.DistributedDataParallel(model)
optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
for x in torch.utils.data.DataLoader(Frames(), 3, num_workers=1):
    loss = wrapped(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
torch.save((losses, model), f"{sys.argv[1]}.{rank}")
distributed.destroy_process_group()
"""

LOAD = """
import json, sys, torch
sys.modules["oarlock"] = None
saved = (torch.load(name, weights_only=False) for name in sys.argv[1:])
print(json.dumps([[*losses, model(torch.ones(3)).item()] for losses, model in saved]))
"""


def test_each_rank_of_torchrun_is_compiled_and_saves_a_plain_model(tmp_path):
    def call(*line):
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    (tmp_path / "train.py").write_text(DISTRIBUTED)
    folder = Path(sys.executable).parent
    line = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "train.py"
    call(folder / "torchrun", *line, tmp_path / "eager")
    report = call(folder / "oarlock", "run", "torchrun", *line, tmp_path / "ours").stderr
    assert sorted(re.findall(r"oarlock \(rank.*", report)) == [
        f"oarlock (rank {rank}): compiled Sequential: 3 calls, 1 trace, 2 compiles"
        for rank in (0, 1)
    ]
    names = "eager.0", "eager.1", "ours.0", "ours.1"
    eager, ours = torch.tensor(json.loads(call(sys.executable, "-c", LOAD, *names).stdout)).chunk(2)
    torch.testing.assert_close(ours, eager)
    assert ours[0, -1] == ours[1, -1] and ours[0, 0] != ours[1, 0]


FORKED = """
import oarlock.torch, multiprocessing, torch

def work(count):
    for _ in range(count):
        model(torch.ones(2))

model = torch.nn.Linear(2, 2)
work(3)
child = multiprocessing.get_context("fork").Process(target=work, args=(6,))
child.start()
child.join()
raise SystemExit(child.exitcode)
"""


def test_a_forked_process_reports_its_own_calls():
    line = Path(sys.executable).with_name("oarlock"), "run", "-c", FORKED
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"oarlock: (.*?),", done.stderr) == [
        "compiled Linear: 5 calls",
        "compiled Linear: 2 calls",
    ]
