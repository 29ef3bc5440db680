"""Runs the Array API standard's conformance suite against Oarlock.

    python tests/array_api/run.py [--seed N] [--examples N] [-k EXPRESSION] [FILE ...]

It fails if a test fails that `known_failures.txt` doesn't list, or if a whole run passes fewer than
`FLOOR` tests.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SUITE = HERE.parents[2] / "shared" / "data" / "array-api-tests"
FLOOR = 1363


def known_failures(text):
    """The tests that may fail. Each paragraph is a reason, as a comment, and then its tests."""
    tests = set()
    for paragraph in text.strip().split("\n\n"):
        lines = paragraph.strip().splitlines()
        if lines and not lines[0].startswith("# "):
            raise ValueError(f"known_failures.txt gives no reason for {lines[0]}")
        tests.update(line for line in lines if not line.startswith("#"))
    return tests


class Outcomes:
    """A pytest plugin that notes how each test ended."""

    def __init__(self):
        self.of = {}

    def pytest_runtest_logreport(self, report):
        name = report.nodeid.removeprefix("array_api_tests/")
        if self.of.get(name) != "failed" and (report.when == "call" or not report.passed):
            self.of[name] = report.outcome

    def named(self, outcome):
        return {name for name, ended in self.of.items() if ended == outcome}


def run_suite(options, outcomes):
    """Pytest's exit status. Whatever the run writes goes to a temporary folder."""
    sys.dont_write_bytecode = True
    os.environ.update(ARRAY_API_TESTS_MODULE="oarlock", ARRAY_API_TESTS_VERSION="2025.12")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        import pytest
        from hypothesis import HealthCheck, settings

        # The suite's profile inherits this one. No outcome may depend on the machine's load.
        settings.register_profile("untimed", suppress_health_check=[HealthCheck.too_slow])
        settings.load_profile("untimed")
        arguments = [
            *(str(SUITE / "array_api_tests" / name) for name in options.files or [""]),
            *("-q", "-k", options.k, "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"),
            *(f"--max-examples={options.examples}", f"--hypothesis-seed={options.seed}"),
            "--disable-deadline",
        ]
        return pytest.main(arguments, plugins=[outcomes])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", help="files of the suite, such as test_fft.py")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--examples", type=int, default=5, help="examples for each test")
    parser.add_argument("-k", default="", help="run only the tests that match, as in pytest")
    options = parser.parse_args()
    if not SUITE.is_dir():
        print(f"skipped: the conformance suite is not at {SUITE}")
        return 0

    known, outcomes = known_failures((HERE / "known_failures.txt").read_text()), Outcomes()
    status = run_suite(options, outcomes)
    passed, failed, skipped = map(outcomes.named, ("passed", "failed", "skipped"))
    problems = [f"unexpected failure: {name}" for name in sorted(failed - known)]
    if status not in (0, 1):
        problems.append(f"pytest ended with status {int(status)}")
    if not (options.files or options.k):
        problems += [f"listed, but no such test: {name}" for name in known - set(outcomes.of)]
        if len(passed) < FLOOR:
            problems.append(f"fewer than {FLOOR} tests passed")
    print(
        *problems,
        f"{len(passed)} of {len(outcomes.of)} tests passed with seed {options.seed}: "
        f"{len(failed & known)} known failures, {len(failed - known)} unexpected, "
        f"{len(skipped)} skipped",
        sep="\n",
    )
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
