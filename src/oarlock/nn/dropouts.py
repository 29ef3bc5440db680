"""The dropouts, as modules that act only in training."""

from oarlock.nn import functional
from oarlock.nn.configured import Configured, described
from oarlock.nn.functional.dropouts import check_probability
from oarlock.tensor import Tensor


class _Dropout(Configured):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(p=check_probability(p), inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(input, training=self.training)

    def extra_repr(self) -> str:
        return described(self, "p", "inplace")


class Dropout(_Dropout):
    """`functional.dropout`."""

    _function = functional.dropout


class Dropout1d(_Dropout):
    """`functional.dropout1d`."""

    _function = functional.dropout1d


class Dropout2d(_Dropout):
    """`functional.dropout2d`."""

    _function = functional.dropout2d


class Dropout3d(_Dropout):
    """`functional.dropout3d`."""

    _function = functional.dropout3d


class AlphaDropout(_Dropout):
    """`functional.alpha_dropout`."""

    _function = functional.alpha_dropout
