import math
import re

import force_field
import numpy as np
import pytest
import torch
from atomic_frames import CUTOFF, morse_frames

import oarlock as ol
from tests.examples.systems import write_system
from tests.explanations import steps_of
from tests.modes import both_modes


def prepared(run, count, dtype=ol.float64, device="cpu"):
    """The model, its optimizer, its step, and the step's arguments for some frames."""
    ol.manual_seed(0)
    frames = morse_frames(np.random.default_rng(0), count)
    encode = force_field.encoder(np.array(["A", "B"]), frames, dtype, device)
    model = force_field.Potential(2).to(device, dtype)
    optimizer = ol.optim.AdamW(model.parameters(), lr=3e-3)
    step = run(force_field.training_step(model, optimizer), dynamic=force_field.DYNAMIC)
    return model, optimizer, step, list(map(encode, frames))


def pytorch_losses(state, batches):
    w = {name: torch.tensor(x.numpy()) for name, x in state.items()}
    frequencies = w.pop("frequencies")
    optimizer = torch.optim.AdamW([x.requires_grad_() for x in w.values()], lr=3e-3)

    def mlp(name, x):
        x = torch.nn.functional.silu(x @ w[f"{name}.0.weight"].T + w[f"{name}.0.bias"])
        return x @ w[f"{name}.2.weight"].T + w[f"{name}.2.bias"]

    for batch in batches:
        positions, species, edges, shifts, energy, forces = (torch.tensor(x.numpy()) for x in batch)
        (i, j), h = edges.T, w["embedding.weight"][species]
        r = (positions.requires_grad_()[j] - positions[i] + shifts).norm(dim=1, keepdim=True)
        for layer in range(force_field.LAYERS):
            radial = mlp(f"filters.{layer}", torch.sin(r * frequencies) / r)
            messages = h[j] * radial * 2 * torch.cos(r * math.pi / (2 * CUTOFF)) ** 2
            heard = torch.zeros_like(h).index_add(0, i, messages) / force_field.NEIGHBOURS
            h = h + mlp(f"updates.{layer}", torch.cat([h, heard], 1))
        total = mlp("readout", h).sum()
        (slope,) = torch.autograd.grad(total, positions, create_graph=True)
        loss = ((total - energy) / len(h)) ** 2 + (slope + forces).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


@both_modes
def test_the_first_losses_equal_pytorchs(run):
    model, _, step, batches = prepared(run, 20)
    assert len({batch[2].shape for batch in batches}) > 10
    expected = list(pytorch_losses(model.state_dict(), batches))
    np.testing.assert_allclose([step(*batch).item() for batch in batches], expected, rtol=1e-8)


@pytest.mark.only_on("webgpu", "cuda")
def test_a_gpu_follows_the_cpu_with_one_segment(device):
    losses = {}
    for place in "cpu", device:
        _, _, step, batches = prepared(ol.compile, 6, ol.float32, place)
        losses[place] = [step(*batch).item() for batch in batches]
    np.testing.assert_allclose(losses[device], losses["cpu"], rtol=1e-4)
    assert len({batch[2].shape for batch in batches}) > 3 and step.stats().traces == 1
    assert steps_of(step.explain(*batches[0])) == [f"segment on {device}"]


def test_a_device_that_does_not_exist_is_refused(capsys):
    with pytest.raises(SystemExit):
        force_field.main(["--device", "tpu"])
    assert "there is no device 'tpu'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argument", "where", "index"), [(2, (-1, 0), 64), (2, (7, 1), -65), (1, 3, 2)]
)
def test_an_index_out_of_range_changes_nothing(argument, where, index):
    model, optimizer, step, (first, second) = prepared(ol.compile, 2)

    def snapshot():
        state = [x for entry in optimizer.state.values() for x in entry.values()]
        tensors = [*model.parameters(), *(x.grad for x in model.parameters()), *state]
        return [x.detach().numpy().tobytes() for x in tensors]

    step(*first)
    before, bad = snapshot(), [x.clone() for x in second]
    bad[argument][where] = index
    with pytest.raises(IndexError):
        step(*bad)
    assert snapshot() == before
    assert ol.isfinite(step(*second))
    assert snapshot() != before


def test_learns_forces_with_one_compile(capsys):
    force_field.main(["--steps", "150"])
    report = capsys.readouterr().out
    error, of_zero = re.search(r"RMSE: (\S+) eV/Å \(predicting zero: (\S+)\)", report).groups()
    assert float(error) < 0.4 * float(of_zero)
    assert report.endswith("compiles: 1\n")


def test_one_compile_serves_systems_of_different_sizes(tmp_path, capsys):
    write_system(tmp_path / "water")
    write_system(tmp_path / "methane", "0 1 1 1 1", "C H")
    (write_system(tmp_path / "atom", "0", "O") / "nopbc").touch()
    force_field.main(["--data", str(tmp_path), "--steps", "20"])
    report = capsys.readouterr().out
    assert "species C H O" in report
    assert "nan" not in report
    assert report.endswith("compiles: 1\n")
