import pytest

from oarlock.backends.cuda.driver import CUDA
from tests.backends.cuda import stand_in


@pytest.fixture(scope="package")
def cuda():
    with stand_in.installed():
        yield CUDA()
