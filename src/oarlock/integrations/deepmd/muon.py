"""DeePMD-kit's HybridMuon: Muon (Jordan et al., 2024) for matrices, and Adam for the rest."""

import math
from collections import defaultdict
from typing import Any

import oarlock as ol
from oarlock.integrations.deepmd.options import Options
from oarlock.ir.shapes import Shape

Polynomials = list[tuple[float, float, float]]  # each (a, b, c) takes x to ax + bx³ + cx⁵

_NEWTON_SCHULZ: Polynomials = [(3.4445, -4.775, 2.0315)] * 8 + [(2.0, -1.5, 0.5)] * 2
# The Polar Express (Amsel et al., 2025), with a margin of 5% for rounding.
_POLAR_EXPRESS: Polynomials = [
    (a / 1.05, b / 1.05**3, c / 1.05**5)
    for a, b, c in [
        (8.287212018, -23.595886519, 17.300387313),
        (4.107059112, -2.947849917, 0.544843108),
        (3.948690853, -2.908902116, 0.551819139),
        (3.318419657, -2.488488024, 0.510048940),
        (2.300652020, -1.668903985, 0.418807312),
    ]
]


class HybridMuon:
    """Updates the named `weights` by an input's `optimizer` section."""

    def __init__(self, weights: dict[str, ol.Tensor], options: Options) -> None:
        self._options, self._rate = options, ol.tensor(0.0)
        self._stacks: dict[ol.Tensor, Shape] = {}  # as a batch of matrices
        groups: list[dict[str, Any]] = [
            {"params": [], "weight_decay": decay} for decay in (0.0, options["weight_decay"])
        ]
        for name, x in weights.items():
            leaf = next(word for word in reversed(name.lower().split(".")) if not word.isdigit())
            axes = [size for size in x.shape if size != 1]
            if leaf == "b" or "bias" in leaf or leaf.startswith("adam_"):
                groups[0]["params"].append(x)
            elif leaf.startswith("adamw_") or (len(axes) > 2 and options["muon_mode"] == "2d"):
                groups[1]["params"].append(x)
            elif len(axes) < 2:
                groups[0]["params"].append(x)
            else:
                rows = math.prod(axes[:-1]) if options["muon_mode"] == "flat" else axes[-2]
                self._stacks[x] = math.prod(axes[:-1]) // rows, rows, axes[-1]
        betas = options["adam_beta1"], options["adam_beta2"]
        self._adam = ol.optim.AdamW(groups, betas=betas, eps=1e-20)
        self.state = dict(self._adam.state)
        for x, (count, _, _) in self._stacks.items():
            score = ol.full((count, 1, 1), 0.5, dtype=x.dtype, device=x.device)
            self.state[x] = {"momentum_buffer": ol.zeros_like(x.detach()), "magma_score": score}

    def set_rate(self, rate: float) -> None:
        self._rate.fill_(rate)
        for group in self._adam.param_groups:
            group["lr"] = rate / divisor if (divisor := self._options["lr_adjust"]) > 0 else rate

    def step(self) -> None:
        self._adam.step()
        alike = defaultdict(list)
        for x, (_, rows, columns) in self._stacks.items():
            if x.grad is not None:
                alike[rows, columns, x.dtype].append(x)
        with ol.no_grad():
            for (rows, columns, _), group in alike.items():
                self._move(group, rows, columns)

    def _move(self, group: list[ol.Tensor], rows: Any, columns: Any) -> None:
        options, directions = self._options, []
        for x in group:
            assert x.grad is not None
            momentum = self.state[x]["momentum_buffer"]
            momentum += (x.grad - momentum) * (1 - options["momentum"])
            ahead = x.grad + (momentum - x.grad) * options["momentum"]
            directions.append(ol.reshape(ahead, self._stacks[x]))
        is_express = options["enable_gram"] and rows != columns
        steps = _orthogonal(ol.concat(directions), _POLAR_EXPRESS if is_express else _NEWTON_SCHULZ)
        if options["lr_adjust"] > 0:
            steps = steps * math.sqrt(max(1, rows / columns))
        else:
            steps = steps * (options["lr_adjust_coeff"] * math.sqrt(max(rows, columns)))
        for x, step in zip(group, ol.split(steps, [len(x) for x in directions])):
            damped = step * self._trust(x) if options["magma_muon"] else step
            x -= ol.astype(self._rate, x.dtype) * (
                options["weight_decay"] * x + damped.reshape(x.shape)
            )

    def _trust(self, x: ol.Tensor) -> ol.Tensor:
        """Magma: from 0.1 to 1, as a matrix's recent gradients agree with its momentum."""
        assert x.grad is not None
        state, shape = self.state[x], self._stacks[x]
        momentum, gradient = ol.reshape(state["momentum_buffer"], shape), ol.reshape(x.grad, shape)
        product = ol.sum(momentum * gradient, axis=(1, 2), keepdims=True)
        cosine = ol.clip(product / ol.clip(_norm(momentum) * _norm(gradient), 1e-12), -1.0, 1.0)
        agreement = 0.5 + ol.tanh(cosine / 4) / (2 * math.tanh(0.25))  # a sigmoid, from 0 to 1
        score: ol.Tensor = state["magma_score"]
        score += 0.1 * (agreement - score)
        return 0.1 + 0.9 * score


def _norm(x: ol.Tensor) -> ol.Tensor:
    return ol.sqrt(ol.sum(x * x, axis=(1, 2), keepdims=True))


def _orthogonal(x: ol.Tensor, polynomials: Polynomials) -> ol.Tensor:
    """Each matrix with its singular values brought near 1."""
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT, polynomials).mT
    x = x / ol.clip(_norm(x), 1e-7)
    for a, b, c in polynomials:
        gram = x @ x.mT
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x
