"""No lowering fixes a size: one trace gives PyTorch's values and gradients at other sizes."""

import pytest
import torch
from torch.nn import functional as F

import oarlock.torch


def numbers(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def labels(x, classes=3):
    return torch.arange(x.shape[0]) * 7 % classes


def rows(x):
    return labels(x)[:, None].expand_as(x)


def images(x):
    return x.reshape(-1, 2, 2, 2).repeat(1, 1, 2, 2)


def attention(x):
    heads = x.view(-1, 2, 4).transpose(0, 1)[None]
    return F.scaled_dot_product_attention(heads, heads.sin(), heads.cos(), is_causal=True)


KERNEL, TABLE, GAIN = numbers(3, 2, 3, 3), numbers(3, 8), numbers(8)
MEAN, VARIANCE = numbers(8), numbers(8).exp()

FUNCTIONS = {
    "slices": lambda x: torch.cat([x[1:] * x[:-1], x[::2], x[-1, None], x.new_ones(x.shape)]),
    "moves": lambda x: F.pad(x.roll(1, 0).flip(0), (0, 0, 1, 2), value=3).tril(),
    "reductions": lambda x: x.var(0) + x.mean(0) * x.amax(0) + x.cumsum(0).logsumexp(0),
    "norms": lambda x: x.softmax(0) / x.norm(dim=1, keepdim=True) ** 3,
    "scatter_add": lambda x: TABLE.scatter_add(0, rows(x), x).gather(0, rows(x)),
    "scatter_mean": lambda x: TABLE.scatter_reduce(0, rows(x), x, "mean", include_self=False),
    "subscripts": lambda x: x[labels(x)].index_add(0, labels(x, 2), x, alpha=2),
    "embedding": lambda x: F.embedding(labels(x), x, padding_idx=0),
    "layer_norm": lambda x: F.layer_norm(x, (8,), GAIN, GAIN),
    "group_norm": lambda x: F.group_norm(images(x), 1),
    "batch_norm": lambda x: F.batch_norm(x, MEAN.clone(), VARIANCE.clone(), GAIN, training=True),
    "frozen_batch_norm": lambda x: F.batch_norm(x, MEAN, VARIANCE, GAIN),
    "convolution": lambda x: F.avg_pool2d(
        F.max_pool2d(F.conv2d(images(x), KERNEL, None, 1, 1), 2), 2
    ),
    "attention": attention,
    "cross_entropy": lambda x: F.cross_entropy(x, labels(x), VARIANCE, ignore_index=1),
    "losses": lambda x: F.mse_loss(F.elu(x), x.sin()) + F.smooth_l1_loss(x, F.leaky_relu(-x)),
    "fourier": lambda x: torch.fft.irfft(torch.fft.rfft(x) * GAIN[:5]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_trace_serves_every_size(name):
    function = FUNCTIONS[name]
    compiled = oarlock.torch.compile(function, dynamic={"x": 0})
    for size in (5, 12, 33):
        x = numbers(size, 8).requires_grad_()
        results = compiled(x), function(x)
        torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)
        gradients = [torch.autograd.grad(y, x, numbers(*y.shape).cos()) for y in results]
        torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-9)
    stats = oarlock.torch.stats(compiled)
    assert (stats.traces, stats.in_pytorch) == (1, ())
