"""Answers questions about the memory of traced tensors, which have none.

NumPy answers them, on arrays with the right shapes and strides whose elements are never touched.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from oarlock.capture.guards import Guards
from oarlock.ir.dispatch import Params, raw
from oarlock.ir.meta import meta_array, reshaped_view
from oarlock.ir.placements import Sharding
from oarlock.ir.shapes import Shape, replaced, resolved
from oarlock.ir.sizes.expressions import Expression
from oarlock.ir.sizes.programs import evaluator, symbols_in
from oarlock.ir.symbolic import Scope, Symbolic
from oarlock.primitives.movement import reshape
from oarlock.tensor import Tensor
from oarlock.tensor.views import DataOf, PickedFrom, Step, ViewOf

_CONTIGUITY = "whether a tensor is contiguous"


def source_of(x: Tensor) -> Tensor | None:
    """The tensor whose data `x` shares."""
    link = x._link
    return (
        link.base if isinstance(link, ViewOf) else link.owner if isinstance(link, DataOf) else None
    )


def root_of(x: Tensor) -> Tensor:
    while (source := source_of(x)) is not None:
        x = source
    return x


def evaluated(thing: Any, value_of: Callable[[Any], Any]) -> Any:
    """A size, or a tuple or dict of parameters, with numbers in place of symbols."""
    if isinstance(thing, Symbolic):
        return value_of(thing)
    if type(thing) is Sharding:
        return replace(thing, lengths=evaluated(thing.lengths, value_of))
    if type(thing) is dict:
        return {name: evaluated(item, value_of) for name, item in thing.items()}
    return tuple(evaluated(item, value_of) for item in thing) if type(thing) is tuple else thing


class Evaluator:
    """Finds the value that a symbolic number has in a call."""

    def __init__(self) -> None:
        self._functions: dict[Expression, Callable[..., Any]] = {}

    def __call__(self, number: Symbolic, symbols: Sequence[Any]) -> Any:
        if number.expression not in self._functions:
            self._functions[number.expression] = evaluator([number])
        return self._functions[number.expression](symbols)[0]


def _reshaped(array: Any, shape: Any) -> Any:
    if array.flags.c_contiguous:  # whatever was guessed of sizes that data decides
        return meta_array(shape, array.dtype)
    return reshaped_view(array, shape)


@dataclass(eq=False)
class Question:
    """A property of the view that `steps` make of a root tensor."""

    text: str
    ask: Callable[[Any], Any]  # is given None if the steps need a copy
    shape: Shape
    dtype: Any
    steps: list[tuple[Any, Params]]
    evaluate: Evaluator
    guesses: list[Any]  # of each symbol, for those that have no value before the program runs
    # The symbols that the latest answer depended on, the strides and their values, and the answer.
    _latest: tuple[Sequence[int], Any, Any] = ((), None, None)

    def __call__(self, memory: Any, symbols: Sequence[Any]) -> Any:
        """The answer in a call, where the root is the input `memory`, or else is fresh."""
        used, facts, answer = self._latest
        strides = None if memory is None else memory.strides
        if facts != [strides, *map(symbols.__getitem__, used)]:
            answer = self._answer(memory, symbols, used := [])
            self._latest = used, [strides, *map(symbols.__getitem__, used)], answer
        return answer

    def _answer(self, memory: Any, symbols: Sequence[Any], used: list[int]) -> Any:
        known = [guess if n is None else n for n, guess in zip(symbols, self.guesses)]

        def value_of(size: Any) -> Any:
            used.extend(symbols_in(size := resolved(size)))
            return size if isinstance(size, int) else self.evaluate(size, known)

        shape = evaluated(self.shape, value_of)
        strides = None if memory is None else memory.strides[memory.ndim - len(shape) :]
        array = meta_array(shape, self.dtype, strides)
        for primitive, symbolic in self.steps:
            if primitive is None:  # any one position of an axis, such as an example of a batch
                sizes, steps = (replaced(x, symbolic["axis"]) for x in (array.shape, array.strides))
                array = meta_array(sizes, array.dtype, steps)
            elif primitive is not reshape:
                array = primitive.reference(array, **evaluated(symbolic, value_of))
            elif (array := _reshaped(array, **evaluated(symbolic, value_of))) is None:
                break
        return self.ask(array)


class Answer(NamedTuple):
    question: Question
    root: Tensor
    given: Any
    result: Tensor | None  # what is used in place of a view if the answer is no


class Layouts:
    """`memory_of` gives the array behind a tensor that is an input, and None for the others."""

    def __init__(self, scope: Scope, memory_of: Callable[[Tensor], Any]) -> None:
        self._scope, self._memory_of = scope, memory_of
        self._evaluate = Evaluator()
        self._answers: list[Answer] = []

    def _ask(self, text: str, ask: Any, x: Tensor, result: Tensor | None, *further: Step) -> Any:
        steps = [(step.primitive, step.params) for step in further]
        while isinstance(link := x._link, ViewOf | DataOf | PickedFrom):
            source = link.owner if isinstance(link, DataOf) else link.base
            if isinstance(link, ViewOf):
                steps[:0] = [(step.primitive, step.params) for step in link.steps()]
            else:
                axis = link.axis if isinstance(link, PickedFrom) else 0
                steps[:0] = [(None, {"axis": axis})] * (source.ndim - x.ndim)
            x = source
        scope, memory = self._scope, self._memory_of(x)
        guesses = [2 if x.hint is None else x.hint for x in scope.symbols]
        question = Question(text, ask, x.shape, raw(x.value).dtype, steps, self._evaluate, guesses)
        given = question(memory, guesses)
        if memory is not None or symbols_in((x.shape, steps)):
            self._answers.append(Answer(question, x, given, result))
        return given

    def reshape_is_view(self, x: Tensor, reshaped: Tensor) -> Any:
        step = Step(None, reshape, {"shape": reshaped.shape})
        return self._ask("whether a reshape copies", lambda a: a is not None, x, reshaped, step)

    def is_contiguous(self, x: Tensor, copy: Tensor | None = None) -> Any:
        """With `copy`, the answer only chooses between `x` and that."""
        return self._ask(_CONTIGUITY, lambda a: a is None or a.flags.c_contiguous, x, copy)

    def strides(self, x: Tensor) -> Any:
        def in_elements(array: Any) -> Any:
            return None if array is None else tuple(n // array.itemsize for n in array.strides)

        return self._ask("a tensor's strides", in_elements, x, None)

    def guard(
        self,
        guards: Guards,
        arrays: Mapping[Tensor, str],
        written: Collection[Tensor],
        leaving: Collection[Tensor],
    ) -> None:
        """Guard the answers that a caller could notice, given the roots written and returned.

        `arrays` names the inputs' memory in the guards.
        """
        for question, root, given, result in self._answers:
            memory = arrays.get(root)
            same = f"{guards.constant(question)}({memory}, symbols) == {guards.constant(given)}"
            skipped_copy = question.text is _CONTIGUITY and given and root in leaving
            returns_copy = not given and memory is not None and result in leaving
            is_written = root in written or result in written
            if result is None or is_written or skipped_copy or returns_copy:
                guards.require(same, f"{question.text} is unchanged")
