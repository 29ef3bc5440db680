"""Lines for each built-in rule, from the recorded cases and those kept here."""

import random
from collections import defaultdict
from functools import cache
from pathlib import Path

from oarlock.verify import lines, loading, registry
from oarlock.verify.case import name_in

HERE = Path(__file__).parent
RECORDED = HERE.parents[2] / "shared" / "data" / "paddle-cases" / "cases.txt"
loading.load()
RULES = {api: rule for api, rule in registry.RULES.items() if rule.is_built_in}
SMALL = 1 << 19  # bytes, as the judge counts them


@cache
def lines_by_function():
    found = defaultdict(list)
    for path in (*HERE.glob("*_cases.txt"), RECORDED):
        for line in lines.read(path):
            if (name := name_in(line.text)) in RULES:
                found[RULES[name].function].append(line)
    return found


def sample(api):
    """The lines of `api` in a seeded order, then those of its other names under this name."""
    pure = RULES.get(api.removesuffix("_"), RULES[api])
    found = {line for rule in (RULES[api], pure) for line in lines_by_function()[rule.function]}
    related = sorted(found, key=lambda line: line.text)
    random.Random(api).shuffle(related)
    related.sort(key=lambda line: name_in(line.text) != api)
    new = api.rpartition("/")[2]
    return [line.text.replace(name_in(line.text).rpartition("/")[2], new, 1) for line in related]
