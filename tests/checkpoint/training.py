"""`python training.py FILE [STEP]` trains from the checkpoint FILE, and is killed in STEP."""

import os
import signal
import sys

import oarlock as ol

STEPS = 12


def train(path, fatal_step=None):
    ol.manual_seed(0)
    nn = ol.nn
    model = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Dropout(0.25), nn.Linear(16, 1))
    optimizer = ol.optim.AdamW(model.parameters())
    schedule = ol.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, STEPS)
    parts, losses = {"model": model, "optimizer": optimizer, "schedule": schedule}, []

    @ol.compile(dynamic={"x": 0})
    def step(x):
        loss = ol.mean((model(x) - ol.sin(x[:, :1])) ** 2)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    if os.path.exists(path):
        saved = ol.load(path)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        ol.set_rng_state(saved["random"])
        losses = saved["losses"]
    first = len(losses)
    for i in range(first, STEPS):
        losses.append(step(ol.randn(20 + i, 3)).item())
        if i == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        schedule.step()
        if i % 4 == 3:
            state = {name: part.state_dict() for name, part in parts.items()}
            ol.save({**state, "random": ol.get_rng_state(), "losses": losses}, path)
    return first


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))
