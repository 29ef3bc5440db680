"""Every rule passes on Oarlock, on a seeded sample of the recorded cases."""

import sys
from unittest import mock

import pytest

from oarlock.verify import lines, loading, registry
from oarlock.verify.judge import judge
from oarlock.verify.settings import Settings
from tests.verify.samples import HERE, RECORDED, RULES, SMALL, sample

WRONG = ("mismatch", "grad_mismatch")
KEPT = [
    line for name in ("other", "kernel", "gpu") for line in lines.read(HERE / f"{name}_cases.txt")
]


def failure(api):
    finding = "there is no line for it: add one to other_cases.txt"
    for memory in (SMALL, 256 * SMALL):
        for line in sample(api):
            finding = judge(line, Settings(), memory)
            if finding.verdict == "pass":
                return None
            if finding.verdict in WRONG:
                return line, finding
    return finding


def test_there_are_rules_for_600_apis():
    assert len(RULES) >= 600


def test_a_built_in_family_may_not_repeat_a_name(monkeypatch):
    monkeypatch.delitem(sys.modules, "oarlock.verify.rules.diagonals")
    with pytest.raises(ValueError, match=r"diagonals failed to load.*tril already has a rule"):
        loading.load()


def test_the_documented_file_of_rules_replaces_the_built_in_ones(tmp_path):
    page = (HERE.parents[1] / "docs" / "verify.md").read_text()
    (tmp_path / "mine.py").write_text(page.split("```python")[1].split("```")[0])
    line = 'paddle.index_sample(Tensor([2, 5],"float32"), Tensor([2, 3],"int32"), )'
    with mock.patch.dict(registry.RULES):
        loading.load([tmp_path / "mine.py"])
        assert registry.RULES["paddle.index_sample"].family == "mine"
        assert judge(line, Settings(values="edge")).verdict == "pass"


@pytest.mark.parametrize("line", KEPT, ids=lambda line: line.api)
def test_the_lines_kept_here_pass(line):
    finding = judge(line.text, Settings())
    assert finding.verdict == "pass", finding


@pytest.mark.skipif(not RECORDED.exists(), reason="the shared data is absent")
@pytest.mark.parametrize("family", sorted({rule.family for rule in RULES.values()} - {"float8"}))
def test_every_rule_passes_a_line(family):
    """Oarlock has no float8, so test_gpu_rules.py checks those rules."""
    failures = {api: failure(api) for api, rule in RULES.items() if rule.family == family}
    report = "\n".join(f"{api}: {found}" for api, found in failures.items() if found)
    assert not report, report
