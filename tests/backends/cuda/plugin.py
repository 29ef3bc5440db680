"""Options that put the CUDA back end to the test on a machine without a GPU."""

import os
from contextlib import ExitStack
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption(
        "--cuda-stand-in",
        action="store_true",
        default=os.environ.get("OARLOCK_CUDA_STAND_IN", "0") not in ("", "0"),
        help="run device 'cuda' on the CPU, which proves the generated text and Oarlock's calls, "
        "but neither CuPy nor a GPU (or set OARLOCK_CUDA_STAND_IN=1)",
    )
    parser.addoption(
        "--record-cuda",
        type=Path,
        metavar="DIR",
        help="write the CUDA C of all that is planned for any GPU to DIR, for "
        "tests.backends.cuda.compile_recorded",
    )


def pytest_configure(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    if config.getoption("cuda_stand_in"):
        from tests.backends.cuda import stand_in

        stack.enter_context(stand_in.installed())
    if folder := config.getoption("record_cuda"):
        from tests.backends.cuda.recording import recording

        stack.enter_context(recording(folder.resolve()))


def pytest_report_header(config):
    if config.getoption("cuda_stand_in"):
        return "device 'cuda' is a stand-in on the CPU: this run says nothing of CuPy or a GPU"
    return None
