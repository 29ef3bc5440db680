"""Results and derivatives that fit in float32 are right, although squares on the way would not."""

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes

POINTS = np.array([[3.0, 4.0, -1.0], [1.0, -2.0, 6.0]])
WEIGHTS = np.array([1.0, -2.0, 0.5, 3.0, 1.5, -1.0])
SCALES = (1e-26, 1e-15, 1.0, 1e15, 1e22, 5e37)
BY_PRODUCT = "use_mm_for_euclid_dist"


def functional(xp):
    return xp.nn.functional


FORMULAS = {
    "vector_norm": lambda xp, x: xp.linalg.vector_norm(x, dim=1),
    "third norm": lambda xp, x: xp.linalg.vector_norm(x / 4, 3, dim=0),
    "matrix_norm": lambda xp, x: xp.linalg.matrix_norm(x / 2),
    "complex norm": lambda xp, x: xp.linalg.vector_norm(xp.complex(x[0], x[1]) / 2),
    "complex abs": lambda xp, x: xp.complex(x[0], x[1]).abs(),
    "complex division": lambda xp, x: (xp.complex(*x / 4) / xp.complex(x[1] / 4, x[0] / 4)).real,
    "angle": lambda xp, x: xp.complex(x[0], x[1]).angle(),
    "hypot": lambda xp, x: xp.hypot(x[0], x[1]),
    "atan2": lambda xp, x: xp.atan2(x[0], x[1]),
    "std": lambda xp, x: xp.std(x, axis=1, correction=1),
    "complex std": lambda xp, x: xp.std(xp.complex(x[0], x[1]), correction=0),
    "dist": lambda xp, x: xp.dist(x[0] / 2, x[1] / 2),
    "cdist": lambda xp, x: xp.cdist(x[:1] / 2, x[1:] / 2),
    "cdist by product": lambda xp, x: xp.cdist(x[:1] / 2, x[1:] / 2, compute_mode=BY_PRODUCT),
    "corrcoef": lambda xp, x: xp.corrcoef(x)[0, 1],
    "normalize": lambda xp, x: functional(xp).normalize(x * 1.1, eps=1e-30),
    "cosine_similarity": lambda xp, x: functional(xp).cosine_similarity(x[0], x[1], 0, 1e-30),
    "cosine_embedding_loss": lambda xp, x: functional(xp).cosine_embedding_loss(
        x[:1], x[1:], xp.ones_like(x[0, :1])
    ),
    "layer_norm": lambda xp, x: functional(xp).layer_norm(x / 2, (3,), eps=0.0),
    "layer_norm with eps": lambda xp, x: functional(xp).layer_norm(x / 2, (3,)),
    "rms_norm": lambda xp, x: functional(xp).rms_norm(x, (3,), eps=0.0),
    "group_norm": lambda xp, x: functional(xp).group_norm(x[None] / 2, 1),
    "batch_norm": lambda xp, x: functional(xp).batch_norm(x.T / 2, None, None, training=True),
    "local_response_norm": lambda xp, x: functional(xp).local_response_norm(x[None], 2),
}


def derivatives(xp, formula, x, weights):
    """The value, the gradient of a weighted sum, and that of a weighted sum of this gradient."""

    def total(y):
        return (y.flatten() * weights[: y.numel()]).sum()

    slope = xp.func.grad(lambda x: total(formula(xp, x)))
    return formula(xp, x), slope(x), xp.func.grad(lambda x: total(slope(x)))(x)


def check(run, device, formula, scales):
    weights = ol.tensor(WEIGHTS, dtype=ol.float32, device=device)
    ours = run(lambda x: derivatives(ol, formula, x, weights))
    compared = 0
    for scale in scales:
        x = (POINTS * scale).astype(np.float32)
        expected = derivatives(torch, formula, torch.tensor(x).double(), torch.tensor(WEIGHTS))
        for order, (y, wanted) in enumerate(zip(ours(ol.tensor(x, device=device)), expected)):
            if 1e-35 < (size := wanted.abs().max().item()) < 3e38:
                compared += 1
                message = f"order {order} at {scale}"
                np.testing.assert_allclose(y.cpu(), wanted, 1e-5, 1e-5 * size, err_msg=message)
    assert compared > len(scales)


@both_modes
@pytest.mark.gpu_share(0.25)
@pytest.mark.parametrize("name", FORMULAS)
def test_values_and_derivatives_are_right_at_any_scale(run, device, name):
    formula = FORMULAS[name]
    if name.startswith("cdist"):  # PyTorch's has no second derivative

        def formula(xp, x):
            return FORMULAS[name if xp is ol else "dist"](xp, x).reshape(())

    check(run, device, formula, SCALES)


@both_modes
@pytest.mark.parametrize("name", ["atan", "asinh", "acosh"])
def test_inverse_functions_keep_their_slopes_far_out(run, device, name):
    check(run, device, lambda xp, x: getattr(xp, name)(x.abs() + 1), (1.0, 1e11, 1e16, 1e30))


@both_modes
def test_a_covariance_may_be_near_the_largest_number(run, device):
    check(run, device, lambda xp, x: xp.cov(x.tile(1, 50)), (1e-26, 1.0, 1e18, 1e22))


@both_modes
def test_a_variance_may_be_near_the_largest_number(run, device):
    check(run, device, lambda xp, x: xp.var(x.tile(50), correction=1), (1e-26, 1.0, 3e18, 1e22))


@both_modes
@pytest.mark.parametrize("s", [1e-26, 1e22, 1e38])
def test_the_deviation_of_two_numbers(run, device, s):
    np.testing.assert_allclose(run(ol.std)(ol.tensor([s, 3 * s], device=device)).item(), s, 1e-6)


@both_modes
@pytest.mark.parametrize("s", [1e-24, 1e20])
def test_the_gradient_of_an_angle(run, device, s):
    slope = run(ol.func.grad(lambda p: ol.atan2(p[1], p[0])))
    found = slope(ol.tensor([3 * s, 4 * s], device=device)).tolist()
    np.testing.assert_allclose(found, [-4 / 25 / s, 3 / 25 / s], 1e-6)


@both_modes
@pytest.mark.parametrize("s", [5e-324, 1e-200, 1e200, 3e307])
def test_a_float64_norm_has_the_whole_range(run, s):
    x = ol.tensor([3 * s, 4 * s], dtype=ol.float64)
    length, slope = run(lambda x: (x.norm(), ol.func.jacfwd(ol.norm)(x)))(x)
    np.testing.assert_allclose([length.item(), *slope.tolist()], [5 * s, 0.6, 0.8], 1e-15)
