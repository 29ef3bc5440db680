"""Finds the operation whose derivative first gives NaN."""

from contextlib import AbstractContextManager

from oarlock.ir.dispatch import changed
from oarlock.ir.origin import user_line


def detect_anomaly() -> AbstractContextManager[None]:
    """In this block, a NaN in a backward pass is an error that names the forward pass's line.

    Compiled functions run eagerly meanwhile. It is slow, and holds for this thread alone.

    >>> x = ol.zeros(3, requires_grad=True)
    >>> with ol.autograd.detect_anomaly():
    ...     ol.sqrt(ol.sum(x * x)).backward()  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    RuntimeError: the derivative of mul by its input 0 holds NaN; that mul ran at ...
    """
    return changed(blame=user_line)
