"""The verdict on one line."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.verify import loading
from oarlock.verify.case import Case, name_in
from oarlock.verify.checks import Checks, said
from oarlock.verify.coverage import Coverage
from oarlock.verify.evaluation import Trial
from oarlock.verify.exports import bare_rule
from oarlock.verify.frameworks import framework
from oarlock.verify.memory import exhausted, too_large
from oarlock.verify.parser import ParseError, parse
from oarlock.verify.registry import Unsupported, rule_for
from oarlock.verify.results import FAULTS, Finding
from oarlock.verify.settings import Settings
from oarlock.verify.values import EDGES, Plan, seed_of

_ATTEMPTS = 3
_ITSELF = "nothing to compare: the target is the reference. Give --device, --compile or --amp"


def judge(
    line: str,
    settings: Settings,
    memory: float = math.inf,
    announce: Callable[[str], None] = lambda stage: None,
) -> Finding:
    """Run `line` in this process. `announce` is told what is about to run, in case it crashes."""
    try:
        case = parse(line)
    except ParseError as error:
        return Finding("parse_error", str(error), column=error.column)
    try:
        call, target = _bound(case, name_in(line), settings), framework(settings.target, settings)
        if target.is_the_reference(call.rule):
            return Finding("reference_error", _ITSELF)
        target.begin()
        with np.errstate(all="ignore"):
            if excess := too_large(call, settings, target.orders, memory):
                return excess
            try:
                return _Draws(call, settings, announce).finding()
            except MemoryError as error:
                detail = said(error)
            return exhausted(call, settings, memory, detail)
    except Unsupported as error:
        return Finding("no_rule", str(error))
    except Exception as error:
        return Finding("reference_error", f"in the rule's options or the checks: {said(error)}")


def reproduce(line: str, **options: Any) -> int:
    """Judge one line in this process and print the verdict. Gives 1 for a fault, or else 0.

    The options are those in a run's settings.json.
    """
    settings = Settings(**options)
    settings = replace(settings, rules=tuple(settings.rules), imports=tuple(settings.imports))
    loading.import_all(settings.imports)
    loading.load(map(Path, settings.rules))
    finding = judge(line, settings)
    print(f"{line}\n{finding.verdict}: {finding.detail}")
    return int(finding.verdict in FAULTS)


def _bound(case: Case, name: str, settings: Settings) -> Trial:
    """The case with its rule, and no values yet."""
    try:
        if (rule := rule_for(name)) is None:
            raise Unsupported(f"{name} has no rule")
        arguments = rule.bind(case).arguments
    except Unsupported:
        if not (settings.target_only and settings.target == "paddle"):
            raise
        rule = bare_rule(case)
        arguments = {"args": case.args, "kwargs": case.kwargs}
    return Trial(case, rule, dict(arguments), {}, "normal", 0)


class _Draws:
    """A case's draws, one after another until one shows a fault."""

    def __init__(self, call: Trial, settings: Settings, announce: Callable[[str], None]) -> None:
        self.call, self.settings, self.announce = call, settings, announce

    def _checks(self, plan: Plan) -> Checks:
        name = "normal" if plan.edge == "mirrored" else plan.edge
        seed = seed_of(
            str(self.call.case), self.settings.seed, name, *[plan.turn] * bool(plan.turn)
        )
        call = replace(self.call, edge=plan.edge, seed=seed)
        return Checks(call, plan, self.settings, self.announce)

    def _normal(self) -> tuple[Finding, Coverage]:
        """Values on which the reference is too unsure to tell give way to others."""
        for turn in range(_ATTEMPTS):
            checks = self._checks(Plan("normal", turn))
            finding = replace(checks.finding(), draw="normal")
            if not checks.doubt:
                break
        if turn and not checks.doubt:
            finding = replace(finding, arbiters=(*finding.arbiters, "rounding: drawn again"))
        return finding, Coverage(checks.call, checks.truths, checks.has_floats, checks.zeros)

    def _plans(self, first: Finding, coverage: Coverage) -> Iterator[Plan]:
        done = set()
        for plan in coverage.plans() if first.verdict in ("pass", "known_difference") else ():
            done.add(plan.edge)
            if plan.scale == 1 or not self.settings.amp:  # small products underflow in float16
                yield plan
        if self.settings.values == "edge" and self.call.case.tensors:
            yield from (Plan(edge) for edge in EDGES if edge not in done)

    def _further(self, plan: Plan, coverage: Coverage) -> Finding:
        checks = self._checks(plan)
        finding = replace(checks.finding(), draw=plan.edge)
        coverage.add(checks.truths, checks.zeros)
        return finding

    def finding(self) -> Finding:
        first, coverage = self._normal()
        if first.verdict in (*FAULTS, "both_reject"):
            return first
        findings = [first]
        for plan in self._plans(first, coverage):
            findings.append(self._further(plan, coverage))
            if findings[-1].verdict in FAULTS:
                return findings[-1]
        finding = next((f for f in findings if f.verdict == "known_difference"), first)
        arbiters = dict.fromkeys(arbiter for f in findings for arbiter in f.arbiters)
        finding = replace(finding, arbiters=tuple(arbiters))
        if finding.verdict != "pass":
            return finding
        notes = [finding.detail] if finding.detail else []
        if len(coverage.truths) == 1 and coverage.specs:
            notes.append(f"every draw gave {min(coverage.truths)}")
        idle = [str(f.draw) for f in findings if f.verdict in ("both_reject", "reference_error")]
        if idle:
            notes.append(f"nothing was compared in the draws {', '.join(dict.fromkeys(idle))}")
        return replace(finding, detail="; ".join(notes))
