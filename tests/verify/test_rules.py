"""Every rule passes on Oarlock, on a seeded sample of the recorded cases."""

import random
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

from oarlock.verify import lines, loading, registry
from oarlock.verify.judge import judge
from oarlock.verify.settings import Settings

HERE = Path(__file__).parent
RECORDED = HERE.parents[2] / "shared" / "data" / "paddle-cases" / "cases.txt"
loading.load()
RULES = {api: rule for api, rule in registry.RULES.items() if rule.family != "planted"}
SMALL = 1 << 22  # bytes, as the judge counts them
WRONG = ("mismatch", "grad_mismatch")


@cache
def lines_by_function():
    found = defaultdict(list)
    for path in (*HERE.glob("*_cases.txt"), RECORDED):
        for line in lines.read(path):
            if line.api in RULES:
                found[RULES[line.api].function].append(line)
    return found


def sample(api):
    """The lines of `api` in a seeded order, then those of its other names under this name."""
    pure = RULES.get(api.removesuffix("_"), RULES[api])
    found = {line for rule in (RULES[api], pure) for line in lines_by_function()[rule.function]}
    related = sorted(found, key=lambda line: line.text)
    random.Random(api).shuffle(related)
    related.sort(key=lambda line: line.api != api)
    return [line.text.replace(line.api, api, 1) for line in related]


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


@pytest.mark.parametrize(
    "line", list(lines.read(HERE / "other_cases.txt")), ids=lambda line: line.api
)
def test_the_lines_kept_here_pass(line):
    finding = judge(line.text, Settings())
    assert finding.verdict == "pass", finding


@pytest.mark.skipif(not RECORDED.exists(), reason="the shared data is absent")
@pytest.mark.parametrize("family", sorted({rule.family for rule in RULES.values()}))
def test_every_rule_passes_a_line(family):
    failures = {api: failure(api) for api, rule in RULES.items() if rule.family == family}
    report = "\n".join(f"{api}: {found}" for api, found in failures.items() if found)
    assert not report, report
