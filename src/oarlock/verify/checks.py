"""The checks of one draw of values: the target against the reference."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from oarlock.verify import chunks, comparison
from oarlock.verify.arbiter import Arbiter
from oarlock.verify.case import DTYPES, TensorSpec, coarsest, is_inexact, leaves, widened
from oarlock.verify.comparison import Dispute, Tolerance, is_numeric
from oarlock.verify.distributions import distribution_difference, gradient_difference, repeats
from oarlock.verify.evaluation import Outcome, Trial, Values, evaluator, gradient_name, sources
from oarlock.verify.frameworks import framework
from oarlock.verify.registry import Invalid, Unsupported, setting
from oarlock.verify.results import CUDA_ERROR, Finding
from oarlock.verify.settings import Settings
from oarlock.verify.values import Plan, drawn

_PROBES = 4
_STEP = 1e-6
_JUMP = 1e4  # a steeper slope over one step is taken for a discontinuity
# Oarlock's errors list the operands, as `float16[2, 3]`, whatever is wrong with them.
_NO_HALF = re.compile(r"Half|float16(?!\[)|low precision", re.IGNORECASE)
_MOST_ORDERS = {"infinities": 0, "nan": 0, "at_branches": 0, "tiny": 0, "small": 1}


def said(error: BaseException | None) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:600]


def _checked(outcome: Outcome) -> Outcome:
    """`outcome`, unless its error is no rejection of the call."""
    if isinstance(outcome.error, Unsupported | MemoryError):
        raise outcome.error
    return outcome


class Checks:
    """One draw of values, on the target and on the reference."""

    def __init__(
        self, call: Trial, plan: Plan, settings: Settings, announce: Callable[[str], None]
    ) -> None:
        self.settings, self.announce = settings, announce
        self.target = framework(settings.target, settings)
        self.invalid: Exception | None = None
        announce(f"drawing {call.edge} values")
        try:
            arrays = drawn(call.rule, call.arguments, call.seed, plan)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # No values are valid if the shapes are not, and then both sides should reject any.
            self.invalid = error
            arrays = drawn(replace(call.rule, inputs={}), call.arguments, call.seed, plan)
        self.call = call = replace(call, arrays=arrays, pivots=plan.pivots, scale=plan.scale)
        self.mode = setting(call.rule.compare, call.a)
        most = _MOST_ORDERS.get(call.edge, 2) if self.mode == "values" else call.edge == "normal"
        has_gradients = call.variables and not call.rule.no_grad
        self.orders = min(self.target.orders, int(most)) if has_gradients else 0
        dtypes = [x.dtype for x in arrays.values() if is_inexact(x.dtype)] or [DTYPES["float32"]]
        self.tolerance = Tolerance(
            terms=max((x.size for x in arrays.values()), default=1),
            scalars=coarsest(*dtypes),
            lowered=DTYPES["float16"] if settings.amp else None,
            is_autocast=settings.amp,
            atol=settings.atol,
            rtol=settings.rtol,
        )
        self.compared: list[str] = []
        self.arbiters: list[str] = []
        self.excuse = ""
        self.doubt = ""
        """Why these values cannot tell whether the target is right, if they cannot."""
        self.truths: set[bool] = set()
        """The values that the boolean results have."""
        self.has_floats = False
        self.zeros: Values = {}
        """Where a sample of each result's floats is 0, as where a branch hides an input."""

    def finding(self) -> Finding:
        finding = self._unexcused()
        is_excusable = finding.verdict.endswith("match") or finding.verdict == "reference_error"
        if finding.verdict == "target_error" and not self.call.rule.is_built_in:
            is_excusable = not re.search(CUDA_ERROR, finding.detail)  # ours are all about values
        if is_excusable and (known := self.call.rule.known) and (reason := known(self.call.a)):
            return Finding("known_difference", f"{reason} ({finding.detail})")
        return finding

    def _unexcused(self) -> Finding:
        call = self.call
        self.announce(f"the target, on {call.edge} values")
        self.target.seed(call.seed >> 33)
        self.run_target = evaluator(self.target, call, self.orders, self.settings.amp)
        actual = _checked(self.run_target(call.arrays))
        if re.search(CUDA_ERROR, str(actual.error)):  # it sticks, so the reference would fail too
            return Finding("target_error", said(actual.error))
        if self.settings.stable and actual.orders and (change := self._change(actual)):
            return Finding("unstable", f"in a second run on the same values, {change}")
        if self.settings.target_only:
            if actual.error:
                return Finding("target_error", said(actual.error))
            return Finding("pass", "it ran, and no comparison was asked for")
        self.announce(f"the reference, on {call.edge} values")
        expected = self._expected(bool(actual.orders) or not _NO_HALF.search(str(actual.error)))
        if not expected.orders:
            return self._rejected(actual, expected.error)
        if self.invalid:
            return Finding("reference_error", f"in a constraint: {said(self.invalid)}")
        if not actual.orders:
            return Finding("target_error", said(actual.error))
        fault = self._forward(actual.orders[0], expected.orders[0])
        if not fault and self.mode == "distribution":
            fault = self._distributions(expected)
        for order in range(1, self.orders + 1) if self.mode == "values" else ():
            if not fault and not self.excuse:
                fault = self._backward(order, actual, expected)
        if fault:
            self.doubt = ""
            return fault
        if self.doubt:
            return Finding("reference_error", self.doubt)
        verdict = "known_difference" if self.excuse else "pass"
        arbiters = tuple(dict.fromkeys(self.arbiters))
        return Finding(verdict, self.excuse, compared=tuple(self.compared), arbiters=arbiters)

    def _change(self, first: Outcome) -> str | None:
        if self.mode == "shape":
            return None
        self.target.seed(self.call.seed >> 33)
        second = _checked(self.run_target(self.call.arrays))
        if len(second.orders) != len(first.orders):
            return f"only one run raises {said(second.error or first.error)}"
        self.compared.append("a second run")
        return next(filter(None, map(comparison.first_change, first.orders, second.orders)), None)

    def _rejected(self, actual: Outcome, error: Exception | None) -> Finding:
        """The verdict on a call that the reference rejects."""
        if not actual.orders:
            # With Paddle as the target, a rule meets a tuple for a tensor as an AttributeError.
            is_misspelt = isinstance(error, AttributeError) and (
                self.target.runs_rules or isinstance(error.obj, ModuleType)
            )
            if is_misspelt or isinstance(error, NameError | ImportError):
                return Finding("reference_error", said(error))
            return Finding("both_reject", said(actual.error))
        results = sources(self.call, actual.orders[0]).values()
        has_values = any(is_numeric(x) and np.size(x) for x in results)
        # With no elements to read, a kernel that skips a check returns whatever was in memory.
        is_invalid = isinstance(error, Invalid) or any(not s.size for s in self.call.arrays)
        if is_invalid and has_values and not self.target.runs_rules:
            return Finding("mismatch", f"values where the reference rejects: {said(error)}")
        return Finding("reference_error", f"only the reference rejects it: {said(error)}")

    def _expected(self, may_widen: bool) -> Outcome:
        reference, self.arrays = framework("reference", self.settings), self.call.arrays
        reference.seed(self.call.seed >> 34)
        self.run_reference = evaluator(reference, self.call, self.orders)
        expected = _checked(self.run_reference(self.arrays))
        halves = {s: x for s, x in self.arrays.items() if is_inexact(x.dtype) and x.itemsize == 2}
        if may_widen and halves and expected.error and _NO_HALF.search(str(expected.error)):
            self.arrays = self.arrays | {spec: x.astype(np.float32) for spec, x in halves.items()}
            self.tolerance = replace(self.tolerance, lowered=next(iter(halves.values())).dtype)
            expected = _checked(self.run_reference(self.arrays))
        self.arbiter = Arbiter(
            reference, self.call, self.arrays, expected, self.orders, self.tolerance
        )
        return expected

    def _wrong(self, order: int, name: str, actual: Any, expected: Any) -> Dispute:
        wrong = comparison.dispute(actual, expected, self.tolerance)
        if not wrong or self.tolerance.is_chosen or not is_inexact(np.asarray(actual).dtype):
            return wrong
        ruling = self.arbiter.ruling(order, name, actual, expected, wrong)
        if ruling.is_doubtful:
            detail = comparison.value_difference(name, actual, expected, wrong)
            self.doubt = f"the reference's own rounding is too large to tell ({detail})"
        elif not ruling.wrong:
            self.arbiters.append(f"rounding: {name}")
        return ruling.wrong

    def _forward(self, actual: Values, expected: Values) -> Finding | None:
        call = self.call
        if call.rule.is_in_place and not self.target.runs_rules and call.inputs:
            # Paddle's `reshape_` and `equal_` change the shape or dtype of the tensor itself.
            first = f"input {next(iter(call.inputs))}"
            if comparison.form_difference({"": actual[first]}, {"": expected[first]}, None):
                expected = expected | {first: expected.get("result")}
        if detail := comparison.form_difference(actual, expected, self.tolerance.lowered):
            return Finding("mismatch", detail)
        results = {name: x for name, x in sources(call, expected).items() if x is not None}
        if not results:
            return Finding("reference_error", "nothing to compare: no result and no write")
        self.compared.append(self.mode)
        if self.mode != "values":
            return None
        for name, value in expected.items():
            if is_numeric(value) and (wrong := self._wrong(0, name, actual[name], value)):
                detail = comparison.value_difference(name, actual[name], value, wrong)
                if not comparison.are_complex_infinities(actual[name], value, wrong):
                    return Finding("mismatch", detail)
                self.excuse = f"which parts of a complex infinity are NaN is not defined ({detail})"
        for name, value in results.items():
            if is_numeric(value) and np.size(value) and np.asarray(value).dtype.kind == "b":
                self.truths |= {bool(np.any(value)), bool(np.all(value))}
            elif isinstance(value, np.ndarray) and is_inexact(value.dtype):
                self.has_floats = True
                self.zeros[name] = comparison.picked(value, chunks.sample(value.size)) == 0
        if self._is_outside_domain(results):
            return Finding("reference_error", "nothing to compare: every result is NaN")
        return None

    def _is_outside_domain(self, results: Values) -> bool:
        given = [x for x in leaves(vars(self.call.a)) if is_numeric(x)]
        found = [np.asarray(x) for x in results.values() if is_numeric(x) and np.size(x)]
        return (
            bool(found)
            and all(is_inexact(x.dtype) and chunks.every(np.isnan, x) for x in found)
            and all(
                np.size(x) and chunks.every(lambda piece: np.isfinite(widened(piece)), x)
                for x in given
            )
        )

    def _distributions(self, once: Outcome) -> Finding | None:
        first, reached = once.orders[0], len(once.orders)
        count = repeats(sum(map(np.size, sources(self.call, first).values())), self.tolerance.terms)
        self.announce(f"repeated draws, on {self.call.edge} values")
        ours = [_checked(self.run_target(self.call.arrays)) for _ in range(count)]
        if short := next((outcome for outcome in ours if len(outcome.orders) < reached), None):
            return Finding(
                "target_error", "in the gradients: " * len(short.orders) + said(short.error)
            )
        theirs = [self.run_reference(self.arrays) for _ in range(count)]
        for name in (name for name, x in first.items() if is_numeric(x)):
            actual, expected = ([o.orders[0][name] for o in side] for side in (ours, theirs))
            dtype = np.asarray(actual[0]).dtype
            slack = self.tolerance.relative(dtype) if is_inexact(dtype) else 0
            if detail := distribution_difference(actual, expected, slack):
                return Finding("mismatch", f"{name}: {detail}")
        return self._random_gradients(ours, theirs) if reached > 1 else None

    def _random_gradients(self, ours: list[Outcome], theirs: list[Outcome]) -> Finding | None:
        """Its product with the result shows a backward pass that draws a mask of its own."""
        first, lowered = theirs[0].orders, self.tolerance.lowered
        if detail := comparison.form_difference(ours[0].orders[1], first[1], lowered):
            return Finding("grad_mismatch", detail)
        for name, gradient in ours[0].orders[1].items():
            slack = min(self.tolerance.relative(gradient.dtype) ** 0.5, 1 / 16)
            found = {name: [[o.orders[1][name] for o in side] for side in (ours, theirs)]}
            if isinstance(y := first[0].get("result"), np.ndarray) and y.shape == gradient.shape:
                found[f"{name} times the result"] = [
                    [widened(o.orders[1][name]) * widened(o.orders[0]["result"]) for o in side]
                    for side in (ours, theirs)
                ]
            for label, (actual, expected) in found.items():
                if detail := gradient_difference(actual, expected, slack):
                    return Finding("grad_mismatch", f"{label}: {detail}")
        self.compared.append("gradients by distribution")
        return None

    def _backward(self, order: int, actual: Outcome, expected: Outcome) -> Finding | None:
        label = ("gradients", "second gradients")[order - 1]
        has_reference = order < len(expected.orders)
        if order >= len(actual.orders):
            if has_reference:
                return Finding("target_error", f"in the {label}: {said(actual.error)}")
            neither = f"neither side has {label}: {said(expected.error)}"
            return Finding("reference_error", neither) if order == 1 else None
        ours = actual.orders[order]
        specs = {gradient_name(order, name): spec for name, spec in self.call.variables.items()}
        theirs = {name: self.arrays[spec] for name, spec in specs.items()}
        theirs = expected.orders[order] if has_reference else theirs
        if detail := comparison.form_difference(ours, theirs, self.tolerance.lowered):
            return Finding("grad_mismatch", detail)
        if not has_reference:
            return self._by_differences(order, label, ours, specs, expected.error)
        for name, spec in specs.items():
            if order == 1 and self.call.rule.branches:  # a saturated result need not be 0
                self.zeros[name] = comparison.picked(theirs[name], chunks.sample(spec.size)) == 0
            wrong = self._wrong(order, name, ours[name], theirs[name])
            if not wrong:
                continue
            detail = comparison.value_difference(name, ours[name], theirs[name], wrong)
            reason = ""
            if not setting(self.call.rule.surrogate, self.call.a):
                with suppress(MemoryError):  # with no room for an excuse, the fault stands
                    reason = self._all_excused(order, spec, ours[name], theirs[name], wrong)
            if not reason:
                return Finding("grad_mismatch", detail)
            self.excuse = f"{reason} ({detail})"
            self.arbiters.append(f"finite differences: {name}")
        self.compared.append(label)
        return None

    def _all_excused(
        self, order: int, spec: TensorSpec, ours: Any, theirs: Any, wrong: Dispute
    ) -> str:
        """Where PyTorch is wrong at many elements, the target may yet be wrong at one of them."""
        positions = comparison.worst_first(ours, theirs, wrong)
        for at in positions[:: -(-len(positions) // _PROBES)]:
            if not (reason := self._excused(order, spec, at, ours, theirs)):
                return ""
        at = self.arbiter.suspect(order, spec, positions, ours, _STEP)
        is_wrong = self._probe(order, spec, at, ours) == "wrong"
        return self._excused(order, spec, at, ours, theirs) if is_wrong else reason

    def _probe(
        self, order: int, spec: TensorSpec, at: int, gradient: Any, step: float = _STEP
    ) -> str:
        """What finite differences say of an element: right, kink, wrong, jump or unknown."""
        value, scale = complex(chunks.flat(gradient)[at]), comparison.typical(gradient)
        relative = max(1e-4, 4 * self.tolerance.relative(gradient.dtype))
        answer = "right"
        for unit, part in [(1, value.real), (1j, value.imag)][: 1 + (gradient.dtype.kind == "c")]:
            if (slopes := self.arbiter.slopes(order, spec, at, unit * step)) is None:
                return "unknown"
            low, high = sorted(slopes)
            allowed = relative * (min(abs(low), abs(high)) + scale + 0.1)
            if not low - allowed <= part <= high + allowed:
                return "jump" if max(-low, high) > _JUMP else "wrong"
            answer = "kink" if high - low > 4 * allowed else answer
        return answer

    def _excused(self, order: int, spec: TensorSpec, at: int, ours: Any, theirs: Any) -> str:
        answer, is_finite = self._probe(order, spec, at, ours), np.isfinite(chunks.flat(theirs)[at])
        if answer == "wrong" and not is_finite:  # differences converge slowly near |x| ** 0.5
            answer = self._probe(order, spec, at, ours, _STEP / 1000)
        match answer:
            case "kink":
                return "the function has a kink, and the target's slope is within its two sides'"
            case "right" if self._probe(order, spec, at, theirs) == "wrong":
                return "finite differences agree with the target, and not with PyTorch"
            case "jump" | "unknown" if not is_finite:
                return "neither PyTorch nor finite differences find a derivative there"
        return ""

    def _by_differences(
        self, order: int, label: str, ours: Values, specs: dict[str, TensorSpec], error: Any
    ) -> Finding | None:
        """Check gradients that PyTorch does not have."""
        rng = np.random.default_rng(self.call.seed)
        for name, spec in specs.items():
            if not spec.size:
                continue
            some = rng.choice(spec.size, min(spec.size, chunks.CHUNK), replace=False)
            suspect = self.arbiter.suspect(order, spec, some, ours[name], _STEP)
            for at in dict.fromkeys([suspect, *some[:_PROBES]]):
                answer = self._probe(order, spec, at, ours[name])
                if answer == "wrong" or (answer == "jump" and order == 1):
                    found = f"{name}: element {at} is {np.ravel(ours[name])[at]!s}"
                    return Finding("grad_mismatch", f"{found}, against finite differences")
                if answer == "unknown":
                    detail = f"nothing to compare the {label} with: {said(error)}"
                    return Finding("reference_error", detail) if order == 1 else None
        self.compared.append(f"{label} by finite differences")
        return None
