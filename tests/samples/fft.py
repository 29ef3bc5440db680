"""Sample calls of the Fourier transforms."""

import numpy as np
import scipy.fft
import torch

from tests.samples.record import Array, Call, Record

REAL = ("integer", "floating")
ANY = (*REAL, "complex")

ONE_AXIS = [
    Call(Array((3, 5))),
    Call(Array((6, 2)), axis=0, norm="ortho"),
    Call(Array((2, 5)), n=8, norm="forward"),
    Call(Array((7,)), n=3),
    Call(Array((0, 4))),
]
SEVERAL_AXES = [
    Call(Array((2, 3, 4))),
    Call(Array((2, 3, 4)), s=(5, 3), norm="ortho"),
    Call(Array((4, 2, 3)), s=(-1, 5), dim=(2, 0), norm="forward"),
    Call(Array((0, 2, 4)), dim=(1, 2)),
]
REFUSED = [(Call(Array((2, 3)), norm="unit"), ValueError), (Call(Array((2, 0))), ValueError)]
REFUSED_FOR_ONE = [
    (Call(Array((3,)), n=0), ValueError),
    (Call(Array((3,)), n=-1), ValueError),
    (Call(Array((3,)), axis=1), IndexError),
]
REFUSED_FOR_SEVERAL = [
    (Call(Array((2, 3)), s=(2,), dim=(0, 1)), ValueError),
    (Call(Array((2, 3)), dim=(1, -1)), ValueError),
]


def transform(name):
    """NumPy is the reference, since PyTorch refuses an empty batch."""

    def reference(x, **options):
        if "dim" in options:
            options["axes"] = options.pop("dim")
        elif "s" in options:
            options["axes"] = (-2, -1)
        real_output = name.startswith(("irfft", "hfft"))
        result = np.asarray(
            getattr(np.fft if hasattr(np.fft, name) else scipy.fft, name)(x.numpy(), **options)
        )
        if x.dtype in (torch.float64, torch.complex128):
            return result
        return result.astype(np.float32 if real_output else np.complex64)

    one_axis, real_input = name.endswith("fft"), name.startswith(("rfft", "ihfft"))
    errors = REFUSED + (REFUSED_FOR_ONE if one_axis else REFUSED_FOR_SEVERAL)
    if real_input:
        errors.append((Call(Array((2, 3), dtype="complex128")), TypeError))
    calls = ONE_AXIS if one_axis else SEVERAL_AXES
    return Record(f"fft.{name}", calls, reference, REAL if real_input else ANY, errors)


WAYS = ("", "i", "r", "ir", "h", "ih")
SHIFTS = [Call(Array((3, 4))), Call(Array((5, 2)), axes=0), Call(Array((0, 3)), axes=(1,))]
FREQUENCIES = [Call(5), Call(4, d=0.5, dtype=np.dtype("float64"))]
NO_FREQUENCIES = [(Call(-1), ValueError), (Call(3, dtype=np.dtype("int32")), TypeError)]

RECORDS = [
    *(transform(f"{way}fft{axes}") for way in WAYS for axes in ("", "2", "n")),
    Record("fft.fftshift", SHIFTS, dtypes=ANY, errors=[(Call(Array((3,)), axes=1), IndexError)]),
    Record("fft.ifftshift", SHIFTS, dtypes=ANY, errors=[(Call(Array((3,)), axes=1), IndexError)]),
    Record("fft.fftfreq", [*FREQUENCIES, Call(0)], errors=NO_FREQUENCIES),
    Record(
        "fft.rfftfreq",
        FREQUENCIES,
        errors=NO_FREQUENCIES,
        exempt={"0-size": "it has n // 2 + 1 terms"},
    ),
]
