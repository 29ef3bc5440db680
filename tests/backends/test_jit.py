import pytest

from oarlock.backends.cpu import jit

UNRESOLVED = """
declare void @absent_from_this_process()
define void @kernel() {
  call void @absent_from_this_process()
  ret void
}
"""


def test_a_link_that_failed_can_be_tried_again():
    for _ in range(2):
        with pytest.raises(RuntimeError, match="Failed to materialize"):
            jit.load(UNRESOLVED, "kernel")
