"""The same MACE with 32 channels."""

from functools import partial

from benchmarks.models import mace

build = partial(mace.build, hidden_irreps="32x0e+32x1o")
