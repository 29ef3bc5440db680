"""The default draws and checks catch small faults, in every family of rules.

`make test-mutation` plants them in every rule, and `make test` in one rule of each family.
"""

import os
import random
from collections import Counter

import pytest

from oarlock.verify.results import FAULTS
from tests.verify import mutants
from tests.verify.samples import RECORDED, RULES, SMALL, sample

IS_WHOLE = bool(os.environ.get("EVERY_MUTANT"))


def apis_by_family():
    """One name for each rule, in a seeded order."""
    names = sorted(RULES)
    random.Random(0).shuffle(names)
    families = {}
    for api in {RULES[api].function: api for api in names}.values():
        families.setdefault(RULES[api].family, []).append(api)
    return families


def planted(api):
    for line in sample(api)[:6]:
        if faults := mutants.faults(line, SMALL):
            return [(line, fault) for fault in faults]
    return []


@pytest.mark.skipif(not RECORDED.exists(), reason="the shared data is absent")
def test_planted_faults_are_caught():
    caught, equivalent, survivors = Counter(), 0, []
    for family, apis in sorted(apis_by_family().items()):
        reached = caught.total()
        for api in apis:
            for line, fault in planted(api):
                finding = mutants.Mutant(line, fault).judged(line)
                if finding.verdict in FAULTS:
                    caught[fault.kind] += 1
                elif draw := mutants.witness(line, fault):
                    survivors.append(f"{fault}, which `{draw}` shows: {finding.verdict}: {line}")
                else:
                    equivalent += 1
            if caught.total() > reached and not IS_WHOLE:
                break
        assert caught.total() > reached, f"no fault was caught in {family}"
    totals = f"{caught.total()} caught ({dict(caught)}), {equivalent} equivalent"
    print("", totals, f"{len(survivors)} survivors:", *survivors, sep="\n")
    share = 0.01 if IS_WHOLE else 0.05  # the quick sample is of some 120, too few to show 1%
    assert len(caught) == 4 and len(survivors) <= share * (caught.total() + len(survivors))
