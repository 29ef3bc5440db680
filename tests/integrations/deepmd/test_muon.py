import numpy as np
import pytest

import oarlock as ol
from oarlock.integrations.deepmd import options
from oarlock.integrations.deepmd.muon import HybridMuon
from tests.integrations.deepmd import pytorch_route, water

SHAPES = {"a.w": (12, 4), "b.w": (4, 12), "a.b": (4,), "c.weight": (2, 1, 3, 9), "d.w": (5, 1)}
SHAPES |= {"e.w": (4, 4), "adam_table": (3, 4), "adamw_gate": (3, 4)}


@pytest.mark.parametrize(
    "section",
    [
        {},
        {"muon_mode": "2d", "magma_muon": False},
        {"muon_mode": "flat", "lr_adjust": 5.0, "enable_gram": False},
    ],
)
def test_steps_are_deepmd_kits_within_its_half_precision(tmp_path, section):
    from deepmd.pt.optimizer import HybridMuonOptimizer

    section = {"weight_decay": 0.5, **section}
    chosen = options.read(water.write_input(tmp_path, optimizer={"type": "HybridMuon", **section}))
    torch, rng = pytorch_route.torch, np.random.default_rng(0)
    start = {name: rng.normal(0, 0.1, x).astype("float32") for name, x in SHAPES.items()}
    ours = {name: ol.tensor(x, requires_grad=True) for name, x in start.items()}
    theirs = {name: torch.tensor(x, requires_grad=True) for name, x in start.items()}
    optimizer = HybridMuon(ours, chosen["optimizer"])
    optimizer.set_rate(0.1)
    peer = HybridMuonOptimizer(theirs.values(), 0.1, named_parameters=theirs.items(), **section)
    for _ in range(3):
        for name, shape in SHAPES.items():
            gradient = rng.normal(size=shape).astype("float32")
            ours[name].grad, theirs[name].grad = ol.tensor(gradient), torch.tensor(gradient)
        optimizer.step()
        with torch.compiler.set_stance("force_eager"):
            peer.step()
    for name, x in start.items():
        found, expected = ours[name].numpy(force=True) - x, theirs[name].detach().numpy() - x
        assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected), name
