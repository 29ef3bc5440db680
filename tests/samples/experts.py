"""Sample calls of SwiGLU. The backward pass is compared with what PyTorch's autograd derives."""

import torch

from tests.samples.record import Array, Call, Record


def swiglu(x, y=None):
    a, b = (x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]) if y is None else (x, y)
    return a * torch.sigmoid(a) * b


def swiglu_probs_bwd(o1, do2_s, probs):
    wide = torch.promote_types(o1.dtype, torch.float32)
    o2_s, pull_back = torch.func.vjp(
        lambda x, p: swiglu(x) * p.reshape(*x.shape[:-1], 1), o1.to(wide), probs.to(wide)
    )
    do1, probs_grad = pull_back(do2_s.to(wide))
    return do1.to(o1.dtype), probs_grad.reshape(-1), o2_s.to(do2_s.dtype)


def call(*shapes):
    return Call(*map(Array, shapes))


RECORDS = [
    Record(
        "nn.functional.swiglu",
        [call((3, 4)), call((6,)), call((3, 2), (2,)), call((0, 4)), call((2, 0))],
        swiglu,
        errors=[
            (call((2, 3)), ValueError),
            (call(()), ValueError),
            (Call(Array((2,), dtype="complex64")), TypeError),
        ],
    ),
    Record(
        "nn.functional.fused_swiglu_probs_bwd",
        [
            call((3, 4), (3, 2), (3, 1)),
            call((2, 3, 4), (2, 3, 2), (2, 3)),
            call((2, 3, 2), (2, 3, 1), (6,)),
            call((4,), (2,), ()),
            call((0, 4), (0, 2), (0,)),
            call((3, 0), (3, 0), (3,)),
        ],
        swiglu_probs_bwd,
        errors=[
            (call((3, 5), (3, 2), (3,)), ValueError),
            (call((3, 4), (3, 1), (3,)), ValueError),
            (call((3, 4), (3, 2), (1,)), ValueError),
            (call((2, 3, 4), (2, 3, 2), (3, 2)), ValueError),
            (Call(Array((3, 4), dtype="int64"), Array((3, 2)), Array((3,))), TypeError),
        ],
    ),
]
