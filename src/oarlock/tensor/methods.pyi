"""What `oarlock.ops` attaches to `Tensor`. `make generate` writes this file from that code."""

# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"

import builtins
from collections.abc import Callable, Iterator, Sequence
from numpy.typing import NDArray
from oarlock.autodiff.tape import Entry
from oarlock.distributed.tensors import Placements
from oarlock.ir.dtypes import DType
from oarlock.ir.mesh import DeviceMesh
from oarlock.ir.placements import Placement
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.devices import device as _device
from oarlock.ops.dispatch.operands import Operand, Scalar
from oarlock.ops.elementwise.rounding import FrexpResult
from oarlock.ops.indexing.sorting import ValuesAndIndices
from oarlock.ops.linalg.matrices import SlogdetResult
from oarlock.ops.methods.attributes import Count
from oarlock.ops.methods.gradients import Hook
from oarlock.ops.random.generator import Generator
from oarlock.ops.reductions.reduce import MinAndMax
from oarlock.ops.shape.manipulation import Axes, Sizes
from oarlock.tensor import Tensor
from typing import Any, Literal, Self, overload

class Methods:
    @property
    def H(self) -> Tensor: ...
    @property
    def T(self) -> Tensor:
        'The transpose of a matrix, as a view.'
    def __abs__(self) -> Tensor:
        'The magnitude of each element. The slope at 0 is 0.'
    def __add__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __and__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __array__(self, dtype: Any=None, copy: builtins.bool | None=None) -> NDArray[Any]: ...
    def __array_namespace__(self, *, api_version: str | None=None) -> Any: ...
    def __bool__(self) -> builtins.bool: ...
    def __complex__(self) -> complex: ...
    def __contains__(self, element: Any) -> builtins.bool: ...
    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Tensor: ...
    def __dlpack__(self, *, stream: Any=None, max_version: tuple[builtins.int, builtins.int] | None=None, dl_device: tuple[Any, builtins.int] | None=None, copy: builtins.bool | None=None) -> Any: ...
    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]: ...
    def __eq__(self, other: object, /) -> Tensor: ...
    def __float__(self) -> builtins.float: ...
    def __floordiv__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __format__(self, spec: str) -> str: ...
    def __ge__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __getitem__(self, key: Any, /) -> Tensor:
        '`x[key]`: a view, unless the key holds lists, masks, or index tensors that have axes.'
    def __gt__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __iadd__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __iand__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __ifloordiv__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __ilshift__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __imatmul__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __imod__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __imul__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __index__(self) -> builtins.int: ...
    def __int__(self) -> builtins.int: ...
    def __invert__(self) -> Tensor:
        '`~x`.'
    def __ior__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __ipow__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __irshift__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __isub__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __itruediv__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __ixor__(self, other: Operand | NDArray[Any], /) -> Self: ...
    def __le__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __len__(self) -> builtins.int: ...
    def __lshift__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __lt__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __matmul__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __mod__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __mul__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __ne__(self, other: object, /) -> Tensor: ...
    def __neg__(self) -> Tensor:
        '`-x`.'
    def __or__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __pos__(self) -> Tensor:
        '`+x`, a read-only copy.'
    def __pow__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __radd__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rand__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __reduce__(self) -> tuple[Any, ...]: ...
    def __repr__(self) -> str: ...
    def __rfloordiv__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rlshift__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rmatmul__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rmod__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rmul__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __ror__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rpow__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rrshift__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rshift__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rsub__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rtruediv__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __rxor__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __setitem__(self, key: Any, value: Any, /) -> None:
        '`x[key] = value`, cast to the dtype of `x`. Of writes to one element, the last wins.'
    def __sub__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __truediv__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def __xor__(self, other: Operand | NDArray[Any], /) -> Tensor: ...
    def abs(self) -> Tensor:
        'The magnitude of each element. The slope at 0 is 0.'
    def abs_(self) -> Self:
        '`abs`, with the result written to this tensor.'
    def absolute(self) -> Tensor:
        'The magnitude of each element. The slope at 0 is 0.'
    def absolute_(self) -> Self:
        '`absolute`, with the result written to this tensor.'
    def acos(self) -> Tensor:
        'The inverse cosine.'
    def acos_(self) -> Self:
        '`acos`, with the result written to this tensor.'
    def acosh(self) -> Tensor:
        'The inverse hyperbolic cosine.'
    def acosh_(self) -> Self:
        '`acosh`, with the result written to this tensor.'
    def add(self, other: Operand, *, alpha: Scalar | None=None) -> Tensor:
        '`x1 + x2`, or `x1 + alpha * x2`.'
    def add_(self, other: Operand, *, alpha: Scalar | None=None) -> Self:
        '`add`, with the result written to this tensor.'
    def addcdiv(self, tensor1: Tensor, tensor2: Tensor, *, value: Scalar=1) -> Tensor:
        '`input + value * tensor1 / tensor2`.'
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *, value: Scalar=1) -> Self:
        '`addcdiv`, with the result written to this tensor.'
    def addcmul(self, tensor1: Tensor, tensor2: Tensor, *, value: Scalar=1) -> Tensor:
        '`input + value * tensor1 * tensor2`.'
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *, value: Scalar=1) -> Self:
        '`addcmul`, with the result written to this tensor.'
    def addmm(self, mat1: Tensor, mat2: Tensor, *, beta: Scalar=1, alpha: Scalar=1) -> Tensor:
        '`beta * input + alpha * (mat1 @ mat2)`. With `beta=0`, even a NaN in `input` is ignored.'
    def addmm_(self, mat1: Tensor, mat2: Tensor, *, beta: Scalar=1, alpha: Scalar=1) -> Self:
        '`addmm`, with the result written to this tensor.'
    def addmv(self, mat: Tensor, vec: Tensor, *, beta: Scalar=1, alpha: Scalar=1) -> Tensor:
        '`addmm` for a matrix and a vector.'
    def addmv_(self, mat: Tensor, vec: Tensor, *, beta: Scalar=1, alpha: Scalar=1) -> Self:
        '`addmv`, with the result written to this tensor.'
    def all(self, axis: Axes | None=None, keepdims: builtins.bool=False, *, dim: Axes | None=None, keepdim: builtins.bool=False) -> Tensor:
        'Whether every element is non-zero.'
    def allclose(self, other: Operand, rtol: builtins.float=1e-05, atol: builtins.float=1e-08, equal_nan: builtins.bool=False) -> builtins.bool:
        'Whether `isclose` holds everywhere, as a Python bool.'
    def amax(self, dim: Axes=..., keepdim: builtins.bool=False, *, axis: Axes=..., keepdims: builtins.bool=False) -> Tensor:
        'The largest values along the given axes, or along all if none are given.'
    def amin(self, dim: Axes=..., keepdim: builtins.bool=False, *, axis: Axes=..., keepdims: builtins.bool=False) -> Tensor:
        'The smallest values along the given axes, or along all if none are given.'
    def aminmax(self, *, dim: builtins.int | None=None, keepdim: builtins.bool=False, axis: builtins.int | None=None, keepdims: builtins.bool=False) -> MinAndMax:
        'The smallest and the largest values along an axis, or of all.'
    def angle(self) -> Tensor:
        'The argument of each element, in [-pi, pi]. Negative real numbers have pi.'
    def any(self, axis: Axes | None=None, keepdims: builtins.bool=False, *, dim: Axes | None=None, keepdim: builtins.bool=False) -> Tensor:
        'Whether some element is non-zero.'
    def arccos(self) -> Tensor:
        'The inverse cosine.'
    def arccos_(self) -> Self:
        '`arccos`, with the result written to this tensor.'
    def arccosh(self) -> Tensor:
        'The inverse hyperbolic cosine.'
    def arccosh_(self) -> Self:
        '`arccosh`, with the result written to this tensor.'
    def arcsin(self) -> Tensor:
        'The inverse sine.'
    def arcsin_(self) -> Self:
        '`arcsin`, with the result written to this tensor.'
    def arcsinh(self) -> Tensor:
        'The inverse hyperbolic sine.'
    def arcsinh_(self) -> Self:
        '`arcsinh`, with the result written to this tensor.'
    def arctan(self) -> Tensor:
        'The inverse tangent.'
    def arctan2(self, other: Operand) -> Tensor:
        'The angle of the point whose coordinates are (x2, x1).'
    def arctan2_(self, other: Operand) -> Self:
        '`arctan2`, with the result written to this tensor.'
    def arctan_(self) -> Self:
        '`arctan`, with the result written to this tensor.'
    def arctanh(self) -> Tensor:
        'The inverse hyperbolic tangent.'
    def arctanh_(self) -> Self:
        '`arctanh`, with the result written to this tensor.'
    def argmax(self, axis: builtins.int | None=None, keepdims: builtins.bool=False, *, dim: builtins.int | None=None, keepdim: builtins.bool=False) -> Tensor:
        'The first position of the largest value, or of a NaN. With no axis, in row-major order.'
    def argmin(self, axis: builtins.int | None=None, keepdims: builtins.bool=False, *, dim: builtins.int | None=None, keepdim: builtins.bool=False) -> Tensor:
        'The first position of the smallest value, or of a NaN. With no axis, in row-major order.'
    def argsort(self, axis: builtins.int=-1, descending: builtins.bool=False, stable: builtins.bool=True, *, dim: builtins.int=-1) -> Tensor:
        'The positions that sort an axis. Equal elements keep their order, whatever `stable` is.'
    def argwhere(self) -> Tensor:
        'A matrix with one row of coordinates for each non-zero element.'
    def asin(self) -> Tensor:
        'The inverse sine.'
    def asin_(self) -> Self:
        '`asin`, with the result written to this tensor.'
    def asinh(self) -> Tensor:
        'The inverse hyperbolic sine.'
    def asinh_(self) -> Self:
        '`asinh`, with the result written to this tensor.'
    def astype(self, dtype: DType, *, copy: builtins.bool=True, device: str | None=None) -> Tensor:
        '`x` in another dtype. Without `copy`, `x` itself if it has that dtype.'
    def atan(self) -> Tensor:
        'The inverse tangent.'
    def atan2(self, other: Operand) -> Tensor:
        'The angle of the point whose coordinates are (x2, x1).'
    def atan2_(self, other: Operand) -> Self:
        '`atan2`, with the result written to this tensor.'
    def atan_(self) -> Self:
        '`atan`, with the result written to this tensor.'
    def atanh(self) -> Tensor:
        'The inverse hyperbolic tangent.'
    def atanh_(self) -> Self:
        '`atanh`, with the result written to this tensor.'
    def backward(self, gradient: Tensor | None=None, retain_graph: builtins.bool | None=None, create_graph: builtins.bool=False, inputs: Tensor | Sequence[Tensor] | None=None) -> None:
        "Add this tensor's gradient to the `.grad` of each leaf, or of `inputs` alone."
    def baddbmm(self, batch1: Tensor, batch2: Tensor, *, beta: Scalar=1, alpha: Scalar=1) -> Tensor:
        '`addmm` for two equally long stacks of matrices.'
    def baddbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: Scalar=1, alpha: Scalar=1) -> Self:
        '`baddbmm`, with the result written to this tensor.'
    def bernoulli(self, p: builtins.float | None=None, *, generator: Generator | None=None) -> Tensor:
        'Ones and zeros like `x`. The chance of a one is `p`, or else the element of `x`.'
    def bernoulli_(self, p: Operand=0.5, *, generator: Generator | None=None) -> Self:
        'Fill `x` with zeros, and with ones by chance `p`.'
    def bfloat16(self) -> Tensor:
        'This tensor as bfloat16.'
    def bincount(self, weights: Tensor | None=None, minlength: Size=0) -> Tensor:
        'How often each non-negative integer occurs in a vector, or the sum of its weights.'
    def bitwise_and(self, other: Operand) -> Tensor:
        '`x1 & x2`.'
    def bitwise_and_(self, other: Operand) -> Self:
        '`bitwise_and`, with the result written to this tensor.'
    def bitwise_invert(self) -> Tensor:
        '`~x`.'
    def bitwise_invert_(self) -> Self:
        '`bitwise_invert`, with the result written to this tensor.'
    def bitwise_left_shift(self, other: Operand) -> Tensor:
        '`x1 << x2`.'
    def bitwise_left_shift_(self, other: Operand) -> Self:
        '`bitwise_left_shift`, with the result written to this tensor.'
    def bitwise_not(self) -> Tensor:
        '`~x`.'
    def bitwise_not_(self) -> Self:
        '`bitwise_not`, with the result written to this tensor.'
    def bitwise_or(self, other: Operand) -> Tensor:
        '`x1 | x2`.'
    def bitwise_or_(self, other: Operand) -> Self:
        '`bitwise_or`, with the result written to this tensor.'
    def bitwise_right_shift(self, other: Operand) -> Tensor:
        '`x1 >> x2`, which keeps the sign.'
    def bitwise_right_shift_(self, other: Operand) -> Self:
        '`bitwise_right_shift`, with the result written to this tensor.'
    def bitwise_xor(self, other: Operand) -> Tensor:
        '`x1 ^ x2`.'
    def bitwise_xor_(self, other: Operand) -> Self:
        '`bitwise_xor`, with the result written to this tensor.'
    def bmm(self, mat2: Tensor) -> Tensor:
        'The products of two equally long stacks of matrices.'
    def bool(self) -> Tensor:
        'This tensor as bool.'
    @overload
    def broadcast_to(self, shape: Sequence[Size]) -> Tensor:
        'A view that repeats `x` to fill `shape`. If it does repeat, it cannot be written to.'
    @overload
    def broadcast_to(self, *, size: Sequence[Size]) -> Tensor:
        'A view that repeats `x` to fill `shape`. If it does repeat, it cannot be written to.'
    def byte(self) -> Tensor:
        'This tensor as uint8.'
    def cauchy_(self, median: builtins.float=0, sigma: builtins.float=1, *, generator: Generator | None=None) -> Self:
        'Fill `x` with Cauchy numbers, half of which are within `sigma` of `median`.'
    def cdouble(self) -> Tensor:
        'This tensor as complex128.'
    def ceil(self) -> Tensor:
        'The smallest whole number that is at least `x`.'
    def ceil_(self) -> Self:
        '`ceil`, with the result written to this tensor.'
    def cfloat(self) -> Tensor:
        'This tensor as complex64.'
    def char(self) -> Tensor:
        'This tensor as int8.'
    def cholesky(self, *, upper: builtins.bool=False) -> Tensor:
        'The lower triangular L with `L @ L.mH == x`, or `L.mH` if `upper`.'
    def cholesky_solve(self, L: Tensor, upper: builtins.bool=False) -> Tensor:
        'The x in `A @ x = B`, given the factor `L` that `linalg.cholesky(A, upper=upper)` returns.'
    def chunk(self, chunks: builtins.int, dim: builtins.int=0, *, axis: builtins.int=0) -> tuple[Tensor, ...]:
        'At most `chunks` views along an axis, of equal size but for the last.'
    def clamp(self, min: Operand | None=None, max: Operand | None=None) -> Tensor:
        '`x` limited to [min, max]. At a bound, `x` gets the whole derivative.'
    def clamp_(self, min: Operand | None=None, max: Operand | None=None) -> Self:
        '`clamp`, with the result written to this tensor.'
    def clamp_max(self, max: Operand) -> Tensor:
        '`clamp(x, max=max)`.'
    def clamp_max_(self, max: Operand) -> Self:
        '`clamp_max`, with the result written to this tensor.'
    def clamp_min(self, min: Operand) -> Tensor:
        '`clamp(x, min=min)`.'
    def clamp_min_(self, min: Operand) -> Self:
        '`clamp_min`, with the result written to this tensor.'
    def clip(self, min: Operand | None=None, max: Operand | None=None) -> Tensor:
        'Like `clamp`, but bounds of the same kind as `x` leave its dtype as it is.'
    def clip_(self, min: Operand | None=None, max: Operand | None=None) -> Self:
        '`clip`, with the result written to this tensor.'
    def clone(self) -> Tensor:
        'A contiguous copy, through which derivatives flow.'
    def conj(self) -> Tensor:
        'The complex conjugate, as a read-only copy.'
    def contiguous(self) -> Tensor:
        'This tensor if it is contiguous, and otherwise a copy that is.'
    def copy_(self, src: Operand, non_blocking: builtins.bool=False) -> Self:
        'Overwrite `x` with `src`, which is converted and broadcast.'
    def copysign(self, other: Operand) -> Tensor:
        'The magnitude of `x1` with the sign of `x2`.'
    def copysign_(self, other: Operand) -> Self:
        '`copysign`, with the result written to this tensor.'
    def corrcoef(self) -> Tensor:
        "Pearson's correlation coefficient of each two rows, or a number for one row."
    def cos(self) -> Tensor:
        'The cosine of angles in radians.'
    def cos_(self) -> Self:
        '`cos`, with the result written to this tensor.'
    def cosh(self) -> Tensor:
        'The hyperbolic cosine.'
    def cosh_(self) -> Self:
        '`cosh`, with the result written to this tensor.'
    def count_nonzero(self, axis: Axes | None=None, *, keepdims: builtins.bool=False, dim: Axes | None=None, keepdim: builtins.bool=False) -> Tensor:
        'How many elements are non-zero.'
    def cov(self, *, correction: builtins.float=1, fweights: Tensor | None=None, aweights: Tensor | None=None) -> Tensor:
        'The covariance of each two rows, or a number for one row.'
    def cpu(self) -> Tensor:
        'This tensor on the CPU.'
    def cross(self, other: Tensor, dim: builtins.int | None=None, *, axis: builtins.int | None=None) -> Tensor:
        '`linalg.cross`, by default along the first axis of size 3.'
    def cuda(self, device: str | builtins.int | None=None, non_blocking: builtins.bool=False) -> Tensor:
        'This tensor on the CUDA device.'
    @overload
    def cummax(self, dim: builtins.int) -> ValuesAndIndices:
        'The running maximum, and the latest position at which it was reached.'
    @overload
    def cummax(self, *, axis: builtins.int) -> ValuesAndIndices:
        'The running maximum, and the latest position at which it was reached.'
    @overload
    def cummin(self, dim: builtins.int) -> ValuesAndIndices:
        'The running minimum, and the latest position at which it was reached.'
    @overload
    def cummin(self, *, axis: builtins.int) -> ValuesAndIndices:
        'The running minimum, and the latest position at which it was reached.'
    @overload
    def cumprod(self, dim: builtins.int, *, dtype: DType | None=None) -> Tensor:
        'The running product. Its derivatives are exact at zeros, at every order.'
    @overload
    def cumprod(self, *, axis: builtins.int, dtype: DType | None=None) -> Tensor:
        'The running product. Its derivatives are exact at zeros, at every order.'
    @overload
    def cumprod_(self, dim: builtins.int, *, dtype: DType | None=None) -> Self:
        '`cumprod`, with the result written to this tensor.'
    @overload
    def cumprod_(self, *, axis: builtins.int, dtype: DType | None=None) -> Self:
        '`cumprod`, with the result written to this tensor.'
    @overload
    def cumsum(self, dim: builtins.int, *, dtype: DType | None=None) -> Tensor:
        'The running sum. Integers become int64 unless `dtype` is given.'
    @overload
    def cumsum(self, *, axis: builtins.int, dtype: DType | None=None) -> Tensor:
        'The running sum. Integers become int64 unless `dtype` is given.'
    @overload
    def cumsum_(self, dim: builtins.int, *, dtype: DType | None=None) -> Self:
        '`cumsum`, with the result written to this tensor.'
    @overload
    def cumsum_(self, *, axis: builtins.int, dtype: DType | None=None) -> Self:
        '`cumsum`, with the result written to this tensor.'
    def cumulative_prod(self, *, axis: builtins.int | None=None, dtype: DType | None=None, include_initial: builtins.bool=False, dim: builtins.int | None=None) -> Tensor:
        'The running product, which starts with a 1 if `include_initial`.'
    def cumulative_sum(self, *, axis: builtins.int | None=None, dtype: DType | None=None, include_initial: builtins.bool=False, dim: builtins.int | None=None) -> Tensor:
        'The running sum, which starts with a 0 if `include_initial`.'
    @property
    def data(self) -> Tensor:
        'A tensor on the same memory through which no derivative flows.'
    @data.setter
    def data(self, value: Tensor) -> None: ...
    def data_ptr(self) -> builtins.int:
        'The address of the first element.'
    def deg2rad(self) -> Tensor:
        'Degrees as radians.'
    def deg2rad_(self) -> Self:
        '`deg2rad`, with the result written to this tensor.'
    def det(self) -> Tensor:
        'The determinant. Its derivatives of every order are right at singular matrices too.'
    def detach(self) -> Tensor:
        'A tensor on the same memory through which no derivative flows.'
    def detach_(self) -> Self:
        'Cut this tensor loose from its history.'
    @property
    def device(self) -> _device: ...
    @property
    def device_mesh(self) -> DeviceMesh:
        'The mesh of a sharded tensor.'
    def diag(self, diagonal: Size=0, *, k: Size=0) -> Tensor:
        "The matrix with a vector on a diagonal, or a copy of a matrix's diagonal."
    def diag_embed(self, offset: Size=0, dim1: builtins.int=-2, dim2: builtins.int=-1) -> Tensor:
        'Square matrices of zeros with the last axis of `x` on a diagonal.'
    def diagflat(self, offset: Size=0) -> Tensor:
        'The matrix with all the elements of `x` on a diagonal.'
    def diagonal(self, offset: Size=0, dim1: builtins.int=0, dim2: builtins.int=1) -> Tensor:
        'A view of the diagonal of two axes, as the last axis. A positive offset is above the main.'
    def diagonal_scatter(self, src: Tensor, offset: Size=0, dim1: builtins.int=0, dim2: builtins.int=1) -> Tensor:
        '`x` with `src` in place of `diagonal(x, offset, dim1, dim2)`.'
    def diff(self, n: builtins.int=1, axis: builtins.int=-1, prepend: Tensor | None=None, append: Tensor | None=None, *, dim: builtins.int=-1) -> Tensor:
        'The `n`th difference of neighbours, after joining on `prepend` and `append`.'
    def digamma(self) -> Tensor:
        'The derivative of `lgamma`.'
    def digamma_(self) -> Self:
        '`digamma`, with the result written to this tensor.'
    def dim(self) -> builtins.int:
        'The number of axes.'
    def dist(self, other: Tensor, p: builtins.float=2) -> Tensor:
        'The norm of order `p` of `input - other`.'
    def div(self, other: Operand, *, rounding_mode: str | None=None) -> Tensor:
        '`x1 / x2`, rounded to a whole number if `rounding_mode` is "floor" or "trunc".'
    def div_(self, other: Operand, *, rounding_mode: str | None=None) -> Self:
        '`div`, with the result written to this tensor.'
    def divide(self, other: Operand, *, rounding_mode: str | None=None) -> Tensor:
        '`x1 / x2`, rounded to a whole number if `rounding_mode` is "floor" or "trunc".'
    def divide_(self, other: Operand, *, rounding_mode: str | None=None) -> Self:
        '`divide`, with the result written to this tensor.'
    def dot(self, tensor: Tensor) -> Tensor:
        "The sum of the products of two vectors' elements. Neither is conjugated."
    def double(self) -> Tensor:
        'This tensor as float64.'
    def dsplit(self, indices_or_sections: builtins.int | Sequence[Size]) -> tuple[Tensor, ...]:
        '`tensor_split` along the third axis. Sections must be equal.'
    def element_size(self) -> builtins.int:
        'The bytes that one element takes.'
    def eq(self, other: Operand) -> Tensor:
        '`x1 == x2`, element by element.'
    def eq_(self, other: Operand) -> Self:
        '`eq`, with the result written to this tensor.'
    def equal(self, other: Operand) -> Tensor:
        '`x1 == x2`, element by element.'
    def equal_(self, other: Operand) -> Self:
        '`equal`, with the result written to this tensor.'
    def erf(self) -> Tensor:
        'The error function.'
    def erf_(self) -> Self:
        '`erf`, with the result written to this tensor.'
    def erfc(self) -> Tensor:
        '`1 - erf(x)`, accurate for large `x`.'
    def erfc_(self) -> Self:
        '`erfc`, with the result written to this tensor.'
    def erfinv(self) -> Tensor:
        'The inverse of the error function.'
    def erfinv_(self) -> Self:
        '`erfinv`, with the result written to this tensor.'
    def exp(self) -> Tensor:
        '`e ** x`.'
    def exp2(self) -> Tensor:
        '`2 ** x`.'
    def exp2_(self) -> Self:
        '`exp2`, with the result written to this tensor.'
    def exp_(self) -> Self:
        '`exp`, with the result written to this tensor.'
    @overload
    def expand(self, size: Sizes, *more: Size) -> Tensor:
        '`broadcast_to`, where -1 keeps an axis as it is.'
    @overload
    def expand(self, *, shape: Sizes) -> Tensor:
        '`broadcast_to`, where -1 keeps an axis as it is.'
    def expand_as(self, other: Tensor | None=None, *, shape: Sequence[Size] | None=None, size: Sequence[Size] | None=None) -> Tensor:
        'Broadcast to the shape that `other` has now, or to `shape` where there is no such tensor.'
    def expand_dims(self, axis: Axes=0, *, dim: Axes=0) -> Tensor:
        'Insert axes of size 1 at the given positions of the result.'
    def expm1(self) -> Tensor:
        '`exp(x) - 1`, accurate near 0.'
    def expm1_(self) -> Self:
        '`expm1`, with the result written to this tensor.'
    def exponential_(self, lambd: builtins.float=1, *, generator: Generator | None=None) -> Self:
        'Fill `x` with exponential numbers whose mean is `1 / lambd`.'
    def fill_(self, value: Operand) -> Self:
        'Set every element to a number, or to the value of a 0-d tensor.'
    def fill_diagonal_(self, fill_value: Operand, wrap: builtins.bool=False) -> Self:
        "Write one value along the main diagonal. With `wrap`, a tall matrix's starts over."
    def fix(self) -> Tensor:
        '`x` rounded toward zero.'
    def fix_(self) -> Self:
        '`fix`, with the result written to this tensor.'
    def flatten(self, start_dim: builtins.int=0, end_dim: builtins.int=-1) -> Tensor:
        'Merge the axes from `start_dim` to `end_dim` inclusive.'
    def flip(self, axis: Axes | None=None, *more: builtins.int, dims: Axes | None=None, dim: Axes | None=None, axes: Axes | None=None) -> Tensor:
        'A copy in reverse order along the given axes, or along all. `x[::-1]` is the view.'
    def fliplr(self) -> Tensor:
        '`flip` along the second axis.'
    def flipud(self) -> Tensor:
        '`flip` along the first axis.'
    def float(self) -> Tensor:
        'This tensor as float32.'
    def float_power(self, exponent: Operand) -> Tensor:
        '`x1 ** x2` in double precision, whatever the dtypes.'
    def floor(self) -> Tensor:
        'The largest whole number that is at most `x`.'
    def floor_(self) -> Self:
        '`floor`, with the result written to this tensor.'
    def floor_divide(self, other: Operand) -> Tensor:
        '`x1 // x2`. An integer divided by 0 gives 0.'
    def floor_divide_(self, other: Operand) -> Self:
        '`floor_divide`, with the result written to this tensor.'
    def fmax(self, other: Operand) -> Tensor:
        'The larger of each pair, ignoring a NaN.'
    def fmin(self, other: Operand) -> Tensor:
        'The smaller of each pair, ignoring a NaN.'
    def fmod(self, other: Operand) -> Tensor:
        'The remainder of `x1 / x2` that has the sign of `x1`.'
    def fmod_(self, other: Operand) -> Self:
        '`fmod`, with the result written to this tensor.'
    def frac(self) -> Tensor:
        '`x - trunc(x)`.'
    def frac_(self) -> Self:
        '`frac`, with the result written to this tensor.'
    def frexp(self) -> FrexpResult:
        'A mantissa of magnitude in [0.5, 1) and an int32 exponent, which `ldexp` makes `x` again.'
    def full_tensor(self) -> Tensor:
        'The whole of this tensor on every rank, as a plain copy. Every rank must call it.'
    @overload
    def gather(self, dim: builtins.int, index: Tensor) -> Tensor:
        '`out[i, j] = x[i, index[i, j]]` for dim 1. The result has the shape of `index`.'
    @overload
    def gather(self, *, axis: builtins.int, index: Tensor) -> Tensor:
        '`out[i, j] = x[i, index[i, j]]` for dim 1. The result has the shape of `index`.'
    def gcd(self, other: Operand) -> Tensor:
        'The greatest common divisor of integers. That of 0 and 0 is 0.'
    def gcd_(self, other: Operand) -> Self:
        '`gcd`, with the result written to this tensor.'
    def ge(self, other: Operand) -> Tensor:
        '`x1 >= x2`.'
    def ge_(self, other: Operand) -> Self:
        '`ge`, with the result written to this tensor.'
    @property
    def grad_fn(self) -> Entry | None:
        "None for a leaf. Otherwise the tensor's entry on the tape, whose fields are internal."
    def greater(self, other: Operand) -> Tensor:
        '`x1 > x2`.'
    def greater_(self, other: Operand) -> Self:
        '`greater`, with the result written to this tensor.'
    def greater_equal(self, other: Operand) -> Tensor:
        '`x1 >= x2`.'
    def greater_equal_(self, other: Operand) -> Self:
        '`greater_equal`, with the result written to this tensor.'
    def gt(self, other: Operand) -> Tensor:
        '`x1 > x2`.'
    def gt_(self, other: Operand) -> Self:
        '`gt`, with the result written to this tensor.'
    def half(self) -> Tensor:
        'This tensor as float16.'
    def heaviside(self, values: Operand) -> Tensor:
        '1 where `x` is positive, `values` where it is 0, and 0 elsewhere, at NaN too.'
    def heaviside_(self, values: Operand) -> Self:
        '`heaviside`, with the result written to this tensor.'
    def histc(self, bins: Size=100, min: builtins.float=0, max: builtins.float=0) -> Tensor:
        'How many elements lie in each of `bins` equal parts of [min, max], in the dtype of `x`.'
    def hsplit(self, indices_or_sections: builtins.int | Sequence[Size]) -> tuple[Tensor, ...]:
        "`tensor_split` along the second axis, or a vector's only one. Sections must be equal."
    def hypot(self, other: Operand) -> Tensor:
        '`sqrt(x1**2 + x2**2)`, without overflow in between.'
    def hypot_(self, other: Operand) -> Self:
        '`hypot`, with the result written to this tensor.'
    def i0(self) -> Tensor:
        'The modified Bessel function of the first kind and order 0.'
    def i0_(self) -> Self:
        '`i0`, with the result written to this tensor.'
    def igamma(self, other: Operand) -> Tensor:
        'The regularized lower incomplete gamma function of order `x1`, at `x2`.'
    def igamma_(self, other: Operand) -> Self:
        '`igamma`, with the result written to this tensor.'
    def igammac(self, other: Operand) -> Tensor:
        '`1 - igamma(x1, x2)`, accurate for large `x2`.'
    def igammac_(self, other: Operand) -> Self:
        '`igammac`, with the result written to this tensor.'
    @property
    def imag(self) -> Tensor:
        'The imaginary part of a complex tensor, as a view.'
    @imag.setter
    def imag(self, value: Operand) -> None: ...
    @overload
    def index_add(self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: Scalar=1) -> Tensor:
        '`x` with `alpha` times each slice of `source` added to the slice that `index` names.'
    @overload
    def index_add(self, *, axis: builtins.int, index: Tensor, source: Tensor, alpha: Scalar=1) -> Tensor:
        '`x` with `alpha` times each slice of `source` added to the slice that `index` names.'
    @overload
    def index_add_(self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: Scalar=1) -> Self:
        '`index_add` in place.'
    @overload
    def index_add_(self, *, axis: builtins.int, index: Tensor, source: Tensor, alpha: Scalar=1) -> Self:
        '`index_add` in place.'
    @overload
    def index_copy(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        '`x` with each slice of `source` in place of the slice that `index` names.'
    @overload
    def index_copy(self, *, axis: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        '`x` with each slice of `source` in place of the slice that `index` names.'
    @overload
    def index_copy_(self, dim: builtins.int, index: Tensor, source: Tensor) -> Self:
        '`index_copy` in place.'
    @overload
    def index_copy_(self, *, axis: builtins.int, index: Tensor, source: Tensor) -> Self:
        '`index_copy` in place.'
    @overload
    def index_fill(self, dim: builtins.int, index: Tensor, value: Operand) -> Tensor:
        '`x` with one value throughout the slices that `index` names.'
    @overload
    def index_fill(self, *, axis: builtins.int, index: Tensor, value: Operand) -> Tensor:
        '`x` with one value throughout the slices that `index` names.'
    @overload
    def index_fill_(self, dim: builtins.int, index: Tensor, value: Operand) -> Self:
        '`index_fill` in place.'
    @overload
    def index_fill_(self, *, axis: builtins.int, index: Tensor, value: Operand) -> Self:
        '`index_fill` in place.'
    def index_put(self, indices: Sequence[Tensor], values: Operand, accumulate: builtins.bool=False) -> Tensor:
        '`x` after `x[indices] = values`, or with every value added if `accumulate`.'
    def index_put_(self, indices: Sequence[Tensor], values: Operand, accumulate: builtins.bool=False) -> Self:
        '`index_put` in place.'
    @overload
    def index_reduce(self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool=True) -> Tensor:
        '`scatter_reduce` of whole slices of `source`, to the slices that a 1-D index names.'
    @overload
    def index_reduce(self, *, axis: builtins.int, index: Tensor, source: Tensor, reduce: str, include_self: builtins.bool=True) -> Tensor:
        '`scatter_reduce` of whole slices of `source`, to the slices that a 1-D index names.'
    @overload
    def index_reduce_(self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool=True) -> Self:
        '`index_reduce`, with the result written to this tensor.'
    @overload
    def index_reduce_(self, *, axis: builtins.int, index: Tensor, source: Tensor, reduce: str, include_self: builtins.bool=True) -> Self:
        '`index_reduce`, with the result written to this tensor.'
    @overload
    def index_select(self, dim: builtins.int, index: Tensor) -> Tensor:
        'The slices along an axis that a 1-D index names.'
    @overload
    def index_select(self, *, axis: builtins.int, index: Tensor) -> Tensor:
        'The slices along an axis that a 1-D index names.'
    def inner(self, other: Tensor) -> Tensor:
        'Sum over the last axis of both tensors. A 0-d tensor just multiplies the other.'
    def int(self) -> Tensor:
        'This tensor as int32.'
    def inverse(self) -> Tensor:
        '`linalg.inv`.'
    def is_complex(self) -> builtins.bool:
        'Whether the dtype is complex.'
    def is_contiguous(self) -> builtins.bool: ...
    @property
    def is_cpu(self) -> builtins.bool: ...
    @property
    def is_cuda(self) -> builtins.bool: ...
    def is_floating_point(self) -> builtins.bool:
        'Whether the dtype is real and floating.'
    @property
    def is_leaf(self) -> builtins.bool: ...
    def is_signed(self) -> builtins.bool:
        'Whether the dtype has negative numbers.'
    def isclose(self, other: Operand, rtol: builtins.float=1e-05, atol: builtins.float=1e-08, equal_nan: builtins.bool=False) -> Tensor:
        'Whether `abs(input - other) <= atol + rtol * abs(other)`. Infinities must be equal.'
    def isfinite(self) -> Tensor:
        'Whether each element is neither infinite nor NaN.'
    def isinf(self) -> Tensor:
        'Whether each element, or either of its parts, is infinite.'
    def isnan(self) -> Tensor:
        'Whether each element, or either of its parts, is NaN.'
    def isneginf(self) -> Tensor:
        'Whether each element is negative infinity.'
    def isposinf(self) -> Tensor:
        'Whether each element is positive infinity.'
    def isreal(self) -> Tensor:
        "Whether each element's imaginary part, if it has one, is 0."
    def istft(self, n_fft: builtins.int, hop_length: builtins.int | None=None, win_length: builtins.int | None=None, window: Tensor | None=None, center: builtins.bool=True, normalized: builtins.bool=False, onesided: builtins.bool | None=None, length: builtins.int | None=None, return_complex: builtins.bool=False) -> Tensor:
        'The signal whose `stft` is nearest to `input`. The windows must cover every point.'
    def item(self) -> Any:
        'The only element, as a Python number. In a compiled function that is a symbolic one.'
    @property
    def itemsize(self) -> builtins.int:
        'The bytes that one element takes.'
    def kron(self, other: Tensor) -> Tensor:
        'The Kronecker product: a copy of `other` scaled by each element of `input`.'
    @overload
    def kthvalue(self, k: Size, dim: builtins.int=-1, keepdim: builtins.bool=False, *, axis: builtins.int=-1, keepdims: builtins.bool=False) -> ValuesAndIndices:
        'The `k`th smallest element along an axis, counting from 1, and its position.'
    @overload
    def kthvalue(self, *, diagonal: Size, dim: builtins.int=-1, keepdim: builtins.bool=False, axis: builtins.int=-1, keepdims: builtins.bool=False) -> ValuesAndIndices:
        'The `k`th smallest element along an axis, counting from 1, and its position.'
    def lcm(self, other: Operand) -> Tensor:
        'The least common multiple of integers, or 0 if either is 0.'
    def lcm_(self, other: Operand) -> Self:
        '`lcm`, with the result written to this tensor.'
    def ldexp(self, other: Operand) -> Tensor:
        '`x1 * 2 ** x2`, also where the power alone would overflow.'
    def ldexp_(self, other: Operand) -> Self:
        '`ldexp`, with the result written to this tensor.'
    def le(self, other: Operand) -> Tensor:
        '`x1 <= x2`.'
    def le_(self, other: Operand) -> Self:
        '`le`, with the result written to this tensor.'
    @overload
    def lerp(self, end: Tensor, weight: Operand) -> Tensor:
        '`input + weight * (end - input)`, exact at weights 0 and 1.'
    @overload
    def lerp(self, *, stop: Tensor, weight: Operand) -> Tensor:
        '`input + weight * (end - input)`, exact at weights 0 and 1.'
    @overload
    def lerp_(self, end: Tensor, weight: Operand) -> Self:
        '`lerp`, with the result written to this tensor.'
    @overload
    def lerp_(self, *, stop: Tensor, weight: Operand) -> Self:
        '`lerp`, with the result written to this tensor.'
    def less(self, other: Operand) -> Tensor:
        '`x1 < x2`.'
    def less_(self, other: Operand) -> Self:
        '`less`, with the result written to this tensor.'
    def less_equal(self, other: Operand) -> Tensor:
        '`x1 <= x2`.'
    def less_equal_(self, other: Operand) -> Self:
        '`less_equal`, with the result written to this tensor.'
    def lgamma(self) -> Tensor:
        "The logarithm of the gamma function's magnitude."
    def lgamma_(self) -> Self:
        '`lgamma`, with the result written to this tensor.'
    def log(self) -> Tensor:
        'The natural logarithm.'
    def log10(self) -> Tensor:
        'The logarithm to base 10.'
    def log10_(self) -> Self:
        '`log10`, with the result written to this tensor.'
    def log1p(self) -> Tensor:
        '`log(1 + x)`, accurate near 0.'
    def log1p_(self) -> Self:
        '`log1p`, with the result written to this tensor.'
    def log2(self) -> Tensor:
        'The logarithm to base 2.'
    def log2_(self) -> Self:
        '`log2`, with the result written to this tensor.'
    def log_(self) -> Self:
        '`log`, with the result written to this tensor.'
    def log_normal_(self, mean: builtins.float=1, std: builtins.float=2, *, generator: Generator | None=None) -> Self:
        'Fill `x` with numbers whose logarithms are normal, with `mean` and `std`.'
    @overload
    def log_softmax(self, dim: builtins.int, dtype: DType | None=None) -> Tensor:
        'The logarithm of `softmax`, which stays finite where that rounds to 0.'
    @overload
    def log_softmax(self, *, axis: builtins.int, dtype: DType | None=None) -> Tensor:
        'The logarithm of `softmax`, which stays finite where that rounds to 0.'
    def logaddexp(self, other: Operand) -> Tensor:
        '`log(exp(x1) + exp(x2))`, without overflow in between.'
    def logaddexp2(self, other: Operand) -> Tensor:
        '`log2(2**x1 + 2**x2)`, without overflow in between.'
    @overload
    def logcumsumexp(self, dim: builtins.int, *, dtype: DType | None=None) -> Tensor:
        '`log(cumsum(exp(x)))`, without overflow.'
    @overload
    def logcumsumexp(self, *, axis: builtins.int, dtype: DType | None=None) -> Tensor:
        '`log(cumsum(exp(x)))`, without overflow.'
    def logdet(self) -> Tensor:
        'The logarithm of the determinant, which is NaN if that is real and negative.'
    def logical_and(self, other: Operand) -> Tensor:
        'Whether both of each pair are true or non-zero.'
    def logical_and_(self, other: Operand) -> Self:
        '`logical_and`, with the result written to this tensor.'
    def logical_not(self) -> Tensor:
        'Whether each element is false or zero.'
    def logical_not_(self) -> Self:
        '`logical_not`, with the result written to this tensor.'
    def logical_or(self, other: Operand) -> Tensor:
        'Whether either of each pair is true or non-zero.'
    def logical_or_(self, other: Operand) -> Self:
        '`logical_or`, with the result written to this tensor.'
    def logical_xor(self, other: Operand) -> Tensor:
        'Whether exactly one of each pair is true or non-zero.'
    def logical_xor_(self, other: Operand) -> Self:
        '`logical_xor`, with the result written to this tensor.'
    def logit(self, eps: builtins.float | None=None) -> Tensor:
        '`log(x / (1 - x))`, the inverse of `sigmoid`, with `x` first clamped to [eps, 1 - eps].'
    def logit_(self, eps: builtins.float | None=None) -> Self:
        '`logit`, with the result written to this tensor.'
    def logsumexp(self, dim: Axes | None=None, keepdim: builtins.bool=False, *, axis: Axes | None=None, keepdims: builtins.bool=False) -> Tensor:
        '`log(sum(exp(input)))`. Where all are -inf, so is the result, and its derivatives are 0.'
    def long(self) -> Tensor:
        'This tensor as int64.'
    def lt(self, other: Operand) -> Tensor:
        '`x1 < x2`.'
    def lt_(self, other: Operand) -> Self:
        '`lt`, with the result written to this tensor.'
    @property
    def mH(self) -> Tensor: ...
    @property
    def mT(self) -> Tensor:
        'Exchange the last two axes.'
    def masked_fill(self, mask: Tensor, value: Operand) -> Tensor:
        '`x` with one value wherever the mask, which broadcasts, is true.'
    def masked_fill_(self, mask: Tensor, value: Operand) -> Self:
        '`masked_fill`, with the result written to this tensor.'
    def masked_scatter(self, mask: Tensor, source: Tensor) -> Tensor:
        '`x` with the elements of `source`, in order, wherever the mask is true.'
    def masked_scatter_(self, mask: Tensor, source: Tensor) -> Self:
        '`masked_scatter`, with the result written to this tensor.'
    def masked_select(self, mask: Tensor) -> Tensor:
        'The elements where the mask, which broadcasts, is true, as a vector.'
    def matmul(self, other: Tensor) -> Tensor:
        'The matrix product `x1 @ x2`. Leading axes broadcast, and a 1-D operand is a vector.'
    def matrix_exp(self) -> Tensor:
        'The exponential of a square matrix: the sum of its powers over their factorials.'
    def matrix_power(self, n: builtins.int) -> Tensor:
        'The product of `n` copies of a square matrix, or of its inverse if `n` is negative.'
    def matrix_transpose(self) -> Tensor:
        'Exchange the last two axes.'
    def max(self, dim: None=None, keepdims: builtins.bool=False, *, axis: Axes | None=None, keepdim: builtins.bool=False) -> Tensor:
        "The largest values along `axis=`; PyTorch's `dim` is refused. Ties share the gradient."
    def maximum(self, other: Operand) -> Tensor:
        'The larger of each pair, or NaN if either is. Ties share the derivative.'
    def mean(self, axis: Axes | None=None, keepdims: builtins.bool=False, *, dtype: DType | None=None, dim: Axes | None=None, keepdim: builtins.bool=False) -> Tensor:
        'The arithmetic mean, which is NaN for no elements.'
    @overload
    def median(self, dim: None=None, keepdim: builtins.bool=False, *, axis: None=None, keepdims: builtins.bool=False) -> Tensor:
        'The lower middle value, or NaN if there is one. Along an axis, also its position.'
    @overload
    def median(self, dim: builtins.int, keepdim: builtins.bool=False, *, keepdims: builtins.bool=False) -> ValuesAndIndices:
        'The lower middle value, or NaN if there is one. Along an axis, also its position.'
    @overload
    def median(self, *, axis: builtins.int, keepdim: builtins.bool=False, keepdims: builtins.bool=False) -> ValuesAndIndices:
        'The lower middle value, or NaN if there is one. Along an axis, also its position.'
    def min(self, dim: None=None, keepdims: builtins.bool=False, *, axis: Axes | None=None, keepdim: builtins.bool=False) -> Tensor:
        "The smallest values along `axis=`; PyTorch's `dim` is refused. Ties share the gradient."
    def minimum(self, other: Operand) -> Tensor:
        'The smaller of each pair, or NaN if either is. Ties share the derivative.'
    def mm(self, mat2: Tensor) -> Tensor:
        'The product of two matrices.'
    def mode(self, dim: builtins.int=-1, keepdim: builtins.bool=False, *, axis: builtins.int=-1, keepdims: builtins.bool=False) -> ValuesAndIndices:
        'The smallest of the most frequent values along an axis, and its last position.'
    def moveaxis(self, source: Axes, destination: Axes) -> Tensor:
        'Move axes to new positions, leaving the others in order.'
    def movedim(self, source: Axes, destination: Axes) -> Tensor:
        "PyTorch's name for `moveaxis`."
    def msort(self) -> Tensor:
        '`sort` along the first axis.'
    def mul(self, other: Operand) -> Tensor:
        '`x1 * x2`.'
    def mul_(self, other: Operand) -> Self:
        '`mul`, with the result written to this tensor.'
    def multinomial(self, num_samples: Size, replacement: builtins.bool=False, *, generator: Generator | None=None) -> Tensor:
        'Indices into the last axis, drawn with chances in proportion to the weights `x`.'
    def multiply(self, other: Operand) -> Tensor:
        '`x1 * x2`.'
    def multiply_(self, other: Operand) -> Self:
        '`multiply`, with the result written to this tensor.'
    def mv(self, vec: Tensor) -> Tensor:
        'The product of a matrix and a vector.'
    def mvlgamma(self, p: builtins.int) -> Tensor:
        'The logarithm of the multivariate gamma function of dimension `p`.'
    def mvlgamma_(self, p: builtins.int) -> Self:
        '`mvlgamma`, with the result written to this tensor.'
    def nan_to_num(self, nan: builtins.float | None=0.0, posinf: builtins.float | None=None, neginf: builtins.float | None=None) -> Tensor:
        "`x` with NaN replaced, and infinities too: by default with the dtype's finite extremes."
    def nan_to_num_(self, nan: builtins.float | None=0.0, posinf: builtins.float | None=None, neginf: builtins.float | None=None) -> Self:
        '`nan_to_num`, with the result written to this tensor.'
    def nanmean(self, dim: Axes | None=None, keepdim: builtins.bool=False, *, dtype: DType | None=None, axis: Axes | None=None, keepdims: builtins.bool=False) -> Tensor:
        'The mean of the elements that are not NaN.'
    @overload
    def nanmedian(self, dim: None=None, keepdim: builtins.bool=False, *, axis: None=None, keepdims: builtins.bool=False) -> Tensor:
        'The `median` of the elements that are not NaN.'
    @overload
    def nanmedian(self, dim: builtins.int, keepdim: builtins.bool=False, *, keepdims: builtins.bool=False) -> ValuesAndIndices:
        'The `median` of the elements that are not NaN.'
    @overload
    def nanmedian(self, *, axis: builtins.int, keepdim: builtins.bool=False, keepdims: builtins.bool=False) -> ValuesAndIndices:
        'The `median` of the elements that are not NaN.'
    def nanquantile(self, q: builtins.float | Tensor, dim: builtins.int | None=None, keepdim: builtins.bool=False, *, interpolation: str='linear', axis: builtins.int | None=None, keepdims: builtins.bool=False) -> Tensor:
        'The `quantile` of the elements that are not NaN.'
    def nansum(self, dim: Axes | None=None, keepdim: builtins.bool=False, *, dtype: DType | None=None, axis: Axes | None=None, keepdims: builtins.bool=False) -> Tensor:
        'The sum of the elements that are not NaN.'
    @overload
    def narrow(self, dim: builtins.int, start: Size, length: Size) -> Tensor:
        'The view of `length` positions of an axis, from `start` on.'
    @overload
    def narrow(self, *, axis: builtins.int, start: Size, length: Size) -> Tensor:
        'The view of `length` positions of an axis, from `start` on.'
    @property
    def nbytes(self) -> Size: ...
    def ndimension(self) -> builtins.int:
        'The number of axes.'
    def ne(self, other: Operand) -> Tensor:
        '`x1 != x2`.'
    def ne_(self, other: Operand) -> Self:
        '`ne`, with the result written to this tensor.'
    def neg(self) -> Tensor:
        '`-x`.'
    def neg_(self) -> Self:
        '`neg`, with the result written to this tensor.'
    def negative(self) -> Tensor:
        '`-x`.'
    def negative_(self) -> Self:
        '`negative`, with the result written to this tensor.'
    def nelement(self) -> Size:
        'The number of elements.'
    def new_empty(self, size: Sizes, *sizes: Size, **options: Any) -> Tensor:
        'A tensor of unspecified values with the dtype of this one.'
    def new_full(self, size: Sizes, fill_value: Operand, *, dtype: DType | None=None, device: str | None=None, requires_grad: builtins.bool=False) -> Tensor:
        'Like `full`, with the dtype of this tensor. Under vmap, each example gets its own.'
    def new_ones(self, size: Sizes, *sizes: Size, **options: Any) -> Tensor:
        'A tensor of ones with the dtype of this one.'
    def new_tensor(self, data: Any, *, dtype: DType | None=None, device: str | None=None, requires_grad: builtins.bool=False) -> Tensor:
        'Like `tensor`, with the dtype of this one.'
    def new_zeros(self, size: Sizes, *sizes: Size, **options: Any) -> Tensor:
        'A tensor of zeros with the dtype of this one.'
    def nextafter(self, other: Operand) -> Tensor:
        'The float next to `x1` in the direction of `x2`.'
    def nextafter_(self, other: Operand) -> Self:
        '`nextafter`, with the result written to this tensor.'
    @overload
    def nonzero(self, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]:
        '`ol.nonzero`. It needs `as_tuple=`, whose default is another in PyTorch.'
    @overload
    def nonzero(self, *, as_tuple: Literal[False]) -> Tensor:
        '`ol.nonzero`. It needs `as_tuple=`, whose default is another in PyTorch.'
    @overload
    def nonzero_static(self, *, size: Size, fill_value: builtins.int=-1) -> Tensor:
        '`argwhere`, cut short or filled up to `size` rows, so that it also serves under `vmap`.'
    @overload
    def nonzero_static(self, *, shape: Size, fill_value: builtins.int=-1) -> Tensor:
        '`argwhere`, cut short or filled up to `size` rows, so that it also serves under `vmap`.'
    def norm(self, p: builtins.float | str | None='fro', dim: Axes | None=None, keepdim: builtins.bool=False, *, dtype: DType | None=None, axis: Axes | None=None, keepdims: builtins.bool=False) -> Tensor:
        '`linalg.vector_norm`, however many axes there are. "fro" is order 2; "nuc" needs a matrix.'
    def normal_(self, mean: builtins.float=0, std: builtins.float=1, *, generator: Generator | None=None) -> Self:
        'Fill `x` with normal numbers.'
    def not_equal(self, other: Operand) -> Tensor:
        '`x1 != x2`.'
    def not_equal_(self, other: Operand) -> Self:
        '`not_equal`, with the result written to this tensor.'
    def numel(self) -> Size:
        'The number of elements.'
    def numpy(self, *, force: builtins.bool=False) -> NDArray[Any]:
        'A NumPy array on the same memory. With `force`, it may require grad or be on a GPU.'
    def outer(self, vec2: Tensor) -> Tensor:
        'The matrix of the products of each element of one vector with each of another.'
    @overload
    def permute(self, dims: Axes, *more: builtins.int) -> Tensor:
        '`permute_dims`, with the axes as a sequence or as separate arguments.'
    @overload
    def permute(self, *, axes: Axes) -> Tensor:
        '`permute_dims`, with the axes as a sequence or as separate arguments.'
    @overload
    def permute_dims(self, axes: Sequence[builtins.int]) -> Tensor:
        'Reorder the axes: axis i of the result is axis `axes[i]` of `x`.'
    @overload
    def permute_dims(self, *, dims: Sequence[builtins.int]) -> Tensor:
        'Reorder the axes: axis i of the result is axis `axes[i]` of `x`.'
    @property
    def placements(self) -> tuple[Placement, ...]:
        'How a sharded tensor lies along each axis of its mesh.'
    def polygamma(self, n: builtins.int) -> Tensor:
        '`polygamma(n, x)`.'
    def positive(self) -> Tensor:
        '`+x`, a read-only copy.'
    def pow(self, exponent: Operand) -> Tensor:
        '`x1 ** x2`. Small whole and half exponents cost only products and square roots.'
    def pow_(self, exponent: Operand) -> Self:
        '`pow`, with the result written to this tensor.'
    def prod(self, axis: Axes | None=None, keepdims: builtins.bool=False, *, dtype: DType | None=None, dim: Axes | None=None, keepdim: builtins.bool=False) -> Tensor:
        'The product. Its derivatives are exact at zeros.'
    def quantile(self, q: builtins.float | Tensor, dim: builtins.int | None=None, keepdim: builtins.bool=False, *, interpolation: str='linear', axis: builtins.int | None=None, keepdims: builtins.bool=False) -> Tensor:
        'The value a fraction `q` of the way through the sorted elements, or NaN if there is one.'
    def rad2deg(self) -> Tensor:
        'Radians as degrees.'
    def rad2deg_(self) -> Self:
        '`rad2deg`, with the result written to this tensor.'
    def random_(self, a: Size | None=None, to: Size | None=None, *, generator: Generator | None=None) -> Self:
        'Fill `x` with integers from [a, to), from [0, a), or from 0 to the most that it can hold.'
    def ravel(self) -> Tensor:
        'The elements as a vector, in row-major order.'
    @property
    def real(self) -> Tensor:
        'The real part, as a view.'
    @real.setter
    def real(self, value: Operand) -> None: ...
    def reciprocal(self) -> Tensor:
        '`1 / x`.'
    def reciprocal_(self) -> Self:
        '`reciprocal`, with the result written to this tensor.'
    def redistribute(self, device_mesh: DeviceMesh | None=None, placements: Placements=None) -> Tensor:
        'A copy of this sharded tensor with other placements on its mesh.'
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Hook:
        'Call `hook` on each gradient of this tensor. What it returns replaces the gradient.'
    def relu(self) -> Tensor:
        '`x` where it is positive or NaN, and 0 elsewhere. The slope at 0 is 0.'
    def relu_(self) -> Self:
        '`relu`, with the result written to this tensor.'
    def remainder(self, other: Operand) -> Tensor:
        '`x1 % x2`, which has the sign of `x2`.'
    def remainder_(self, other: Operand) -> Self:
        '`remainder`, with the result written to this tensor.'
    def repeat(self, *repeats: Size | Tensor, axis: builtins.int | None=None, dim: builtins.int | None=None) -> Tensor:
        "`ol.repeat`. It needs `axis=`, without which PyTorch's method tiles."
    def repeat_interleave(self, repeats: Size | Tensor | None=None, dim: builtins.int | None=None, *, output_size: Size | None=None, axis: builtins.int | None=None) -> Tensor:
        '`repeat`, whose length `output_size` can give. One tensor alone repeats 0, 1, 2, ...'
    @property
    def requires_grad(self) -> builtins.bool: ...
    @requires_grad.setter
    def requires_grad(self, value: builtins.bool) -> None: ...
    def requires_grad_(self, requires_grad: builtins.bool=True) -> Self:
        'Start or stop recording derivatives with respect to `x`.'
    @overload
    def reshape(self, shape: Sizes, *more: Size, copy: builtins.bool | None=None) -> Tensor:
        'The elements in another shape, one of whose sizes may be -1. A view where strides allow.'
    @overload
    def reshape(self, *, size: Sizes, copy: builtins.bool | None=None) -> Tensor:
        'The elements in another shape, one of whose sizes may be -1. A view where strides allow.'
    def reshape_as(self, other: Tensor) -> Tensor:
        'The elements in the shape of `other`.'
    def retain_grad(self) -> None:
        "Keep this tensor's gradient in `.grad`, although it is not a leaf."
    def roll(self, shift: Sizes | None=None, axis: Axes | None=None, *, shifts: Sizes | None=None, dims: Axes | None=None, dim: Axes | None=None, axes: Axes | None=None) -> Tensor:
        'Shift elements cyclically along the given axes, or in row-major order.'
    def rot90(self, k: builtins.int=1, dims: Sequence[builtins.int]=..., *, diagonal: builtins.int=1, axes: Sequence[builtins.int]=...) -> Tensor:
        'A copy turned `k` quarter turns, from the first of two axes towards the second.'
    def round(self, *, decimals: builtins.int=0) -> Tensor:
        '`x` rounded to a number of decimals. Halves go to the even neighbour.'
    def round_(self, *, decimals: builtins.int=0) -> Self:
        '`round`, with the result written to this tensor.'
    def rsqrt(self) -> Tensor:
        '`1 / sqrt(x)`.'
    def rsqrt_(self) -> Self:
        '`rsqrt`, with the result written to this tensor.'
    @overload
    def scatter(self, dim: builtins.int, index: Tensor, src: Operand | None=None, *, value: Operand | None=None) -> Tensor:
        '`x` after `x[i, index[i, j]] = src[i, j]`, for dim 1. The last write wins.'
    @overload
    def scatter(self, *, axis: builtins.int, index: Tensor, src: Operand | None=None, value: Operand | None=None) -> Tensor:
        '`x` after `x[i, index[i, j]] = src[i, j]`, for dim 1. The last write wins.'
    @overload
    def scatter_(self, dim: builtins.int, index: Tensor, src: Operand | None=None, *, value: Operand | None=None) -> Self:
        '`scatter` in place.'
    @overload
    def scatter_(self, *, axis: builtins.int, index: Tensor, src: Operand | None=None, value: Operand | None=None) -> Self:
        '`scatter` in place.'
    @overload
    def scatter_add(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        '`x` after `x[i, index[i, j]] += src[i, j]`, for dim 1. Repeated indices all add.'
    @overload
    def scatter_add(self, *, axis: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        '`x` after `x[i, index[i, j]] += src[i, j]`, for dim 1. Repeated indices all add.'
    @overload
    def scatter_add_(self, dim: builtins.int, index: Tensor, src: Tensor) -> Self:
        '`scatter_add` in place.'
    @overload
    def scatter_add_(self, *, axis: builtins.int, index: Tensor, src: Tensor) -> Self:
        '`scatter_add` in place.'
    @overload
    def scatter_reduce(self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool=True) -> Tensor:
        '`scatter` that combines by "sum", "prod", "mean", "amax" or "amin". Ties share the gradient.'
    @overload
    def scatter_reduce(self, *, axis: builtins.int, index: Tensor, src: Tensor, reduce: str, include_self: builtins.bool=True) -> Tensor:
        '`scatter` that combines by "sum", "prod", "mean", "amax" or "amin". Ties share the gradient.'
    @overload
    def scatter_reduce_(self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool=True) -> Self:
        '`scatter_reduce`, with the result written to this tensor.'
    @overload
    def scatter_reduce_(self, *, axis: builtins.int, index: Tensor, src: Tensor, reduce: str, include_self: builtins.bool=True) -> Self:
        '`scatter_reduce`, with the result written to this tensor.'
    @overload
    def select(self, dim: builtins.int, index: Size) -> Tensor:
        'The view at one position of an axis, without that axis.'
    @overload
    def select(self, *, axis: builtins.int, index: Size) -> Tensor:
        'The view at one position of an axis, without that axis.'
    @overload
    def select_scatter(self, src: Tensor, dim: builtins.int, index: Size) -> Tensor:
        '`x` with `src` in place of `select(x, dim, index)`.'
    @overload
    def select_scatter(self, src: Tensor, *, axis: builtins.int, index: Size) -> Tensor:
        '`x` with `src` in place of `select(x, dim, index)`.'
    def sgn(self) -> Tensor:
        '`sign`, but 0 at a real NaN, as in PyTorch.'
    def sgn_(self) -> Self:
        '`sgn`, with the result written to this tensor.'
    def short(self) -> Tensor:
        'This tensor as int16.'
    def sigmoid(self) -> Tensor:
        '`1 / (1 + exp(-x))`, with finite derivatives at any real `x`.'
    def sigmoid_(self) -> Self:
        '`sigmoid`, with the result written to this tensor.'
    def sign(self) -> Tensor:
        '`x / abs(x)`, and 0 at 0.'
    def sign_(self) -> Self:
        '`sign`, with the result written to this tensor.'
    def signbit(self) -> Tensor:
        "Whether each element's sign bit is set, as it is in -0."
    def sin(self) -> Tensor:
        'The sine of angles in radians.'
    def sin_(self) -> Self:
        '`sin`, with the result written to this tensor.'
    def sinc(self) -> Tensor:
        '`sin(pi * x) / (pi * x)`, with exact derivatives at 0 too.'
    def sinc_(self) -> Self:
        '`sinc`, with the result written to this tensor.'
    def sinh(self) -> Tensor:
        'The hyperbolic sine.'
    def sinh_(self) -> Self:
        '`sinh`, with the result written to this tensor.'
    @property
    def size(self) -> Count:
        "The number of elements. Called, it gives the shape, or one axis's size."
    def slice_scatter(self, src: Tensor, dim: builtins.int=0, start: Size | None=None, end: Size | None=None, step: builtins.int=1, *, axis: builtins.int=0, stop: Size | None=None) -> Tensor:
        '`x` with `src` in place of a slice of one axis.'
    def slogdet(self) -> SlogdetResult:
        "The determinant's sign and the logarithm of its magnitude, which cannot overflow."
    @overload
    def softmax(self, dim: builtins.int, dtype: DType | None=None) -> Tensor:
        '`exp(input)`, scaled to sum to 1 along an axis. Where all are -inf, the result is NaN.'
    @overload
    def softmax(self, *, axis: builtins.int, dtype: DType | None=None) -> Tensor:
        '`exp(input)`, scaled to sum to 1 along an axis. Where all are -inf, the result is NaN.'
    def sort(self, dim: None=None, descending: builtins.bool=False, *, axis: builtins.int=-1, stable: builtins.bool=True) -> Tensor:
        "The values in order along `axis=`; PyTorch's `dim` is refused."
    def split(self, split_size_or_sections: Size | Sequence[Size], dim: builtins.int=0, *, axis: builtins.int=0) -> tuple[Tensor, ...]:
        'Views of the given sizes along an axis, or of one size, with what is left as the last.'
    def sqrt(self) -> Tensor:
        'The principal square root.'
    def sqrt_(self) -> Self:
        '`sqrt`, with the result written to this tensor.'
    def square(self) -> Tensor:
        '`x * x`.'
    def square_(self) -> Self:
        '`square`, with the result written to this tensor.'
    def squeeze(self, axis: Axes | None=None, *, dim: Axes | None=None) -> Tensor:
        'Remove the given axes, which must have size 1, or else every axis that has.'
    def std(self, dim: Axes | builtins.bool | None=None, unbiased: builtins.bool | None=None, keepdims: builtins.bool=False, *, axis: Axes | None=None, correction: builtins.float | None=None, keepdim: builtins.bool=False) -> Tensor:
        'The square root of `var`. `correction` must be given.'
    def stft(self, n_fft: builtins.int, hop_length: builtins.int | None=None, win_length: builtins.int | None=None, window: Tensor | None=None, center: builtins.bool=True, pad_mode: str='reflect', normalized: builtins.bool=False, onesided: builtins.bool | None=None, return_complex: builtins.bool=True) -> Tensor:
        'The spectra of windowed frames of the last axis, with shape [..., frequencies, frames].'
    @overload
    def stride(self, dim: None=None) -> tuple[builtins.int, ...]:
        'How many elements apart neighbours are in memory, along each axis or along one.'
    @overload
    def stride(self, dim: builtins.int) -> builtins.int:
        'How many elements apart neighbours are in memory, along each axis or along one.'
    def sub(self, other: Operand, *, alpha: Scalar | None=None) -> Tensor:
        '`x1 - x2`, or `x1 - alpha * x2`.'
    def sub_(self, other: Operand, *, alpha: Scalar | None=None) -> Self:
        '`sub`, with the result written to this tensor.'
    def subtract(self, other: Operand, *, alpha: Scalar | None=None) -> Tensor:
        '`x1 - x2`, or `x1 - alpha * x2`.'
    def subtract_(self, other: Operand, *, alpha: Scalar | None=None) -> Self:
        '`subtract`, with the result written to this tensor.'
    def sum(self, axis: Axes | None=None, keepdims: builtins.bool=False, *, dtype: DType | None=None, dim: Axes | None=None, keepdim: builtins.bool=False) -> Tensor:
        'The sum. Small integers widen to 64 bits, and half types accumulate in float32.'
    def swapaxes(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        'Exchange two axes.'
    def swapdims(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        'Exchange two axes.'
    def t(self) -> Tensor:
        'The transpose of a matrix. A vector or a number stays as it is.'
    def take(self, indices: Tensor, *, axis: builtins.int | None=None, dim: builtins.int | None=None) -> Tensor:
        'The elements at `indices` along an axis, or of the flattened tensor.'
    def take_along_axis(self, indices: Tensor, *, axis: builtins.int=-1, dim: builtins.int=-1) -> Tensor:
        '`out[i, j] = x[i, indices[i, j]]` for axis 1. The other axes broadcast.'
    def take_along_dim(self, indices: Tensor, dim: builtins.int | None=None, *, axis: builtins.int | None=None) -> Tensor:
        '`take_along_axis`, on both tensors flattened if `dim` is None.'
    def tan(self) -> Tensor:
        'The tangent of angles in radians.'
    def tan_(self) -> Self:
        '`tan`, with the result written to this tensor.'
    def tanh(self) -> Tensor:
        'The hyperbolic tangent.'
    def tanh_(self) -> Self:
        '`tanh`, with the result written to this tensor.'
    def tensor_split(self, indices_or_sections: builtins.int | Sequence[Size], dim: builtins.int=0, *, axis: builtins.int=0) -> tuple[Tensor, ...]:
        'That many views along an axis, as equal as can be, or the views between given positions.'
    @overload
    def tile(self, dims: Sizes, *more: Size) -> Tensor:
        'Repeat the whole tensor along each axis. The counts line up with the last axes.'
    @overload
    def tile(self, *, axes: Sizes) -> Tensor:
        'Repeat the whole tensor along each axis. The counts line up with the last axes.'
    def to(self, *targets: Any, dtype: DType | None=None, device: str | None=None, non_blocking: builtins.bool=False, copy: builtins.bool=False) -> Tensor:
        'This tensor with a dtype, on a device, or with both as in another tensor.'
    def to_device(self, device: str, /, *, stream: Any=None) -> Tensor:
        'This tensor on a device.'
    def to_local(self, *, grad_placements: Placements=None) -> Tensor:
        "A read-only copy of this rank's part of a sharded tensor, as a plain one."
    def tolist(self) -> Any:
        'The values as nested lists of Python numbers.'
    @overload
    def topk(self, k: Size, dim: builtins.int=-1, largest: builtins.bool=True, sorted: builtins.bool=True, *, axis: builtins.int=-1) -> ValuesAndIndices:
        'The `k` largest or smallest elements along an axis, in order whatever `sorted` is.'
    @overload
    def topk(self, *, diagonal: Size, dim: builtins.int=-1, largest: builtins.bool=True, sorted: builtins.bool=True, axis: builtins.int=-1) -> ValuesAndIndices:
        'The `k` largest or smallest elements along an axis, in order whatever `sorted` is.'
    def trace(self) -> Tensor:
        "The sum of a matrix's diagonal."
    def transpose(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        'Exchange two axes.'
    def tril(self, k: Size=0, *, diagonal: Size=0) -> Tensor:
        'Each matrix with zeros above diagonal `k`.'
    def tril_(self, k: Size=0, *, diagonal: Size=0) -> Self:
        '`tril`, with the result written to this tensor.'
    def triu(self, k: Size=0, *, diagonal: Size=0) -> Tensor:
        'Each matrix with zeros below diagonal `k`.'
    def triu_(self, k: Size=0, *, diagonal: Size=0) -> Self:
        '`triu`, with the result written to this tensor.'
    def true_divide(self, other: Operand, *, rounding_mode: str | None=None) -> Tensor:
        '`x1 / x2`, rounded to a whole number if `rounding_mode` is "floor" or "trunc".'
    def true_divide_(self, other: Operand, *, rounding_mode: str | None=None) -> Self:
        '`true_divide`, with the result written to this tensor.'
    def trunc(self) -> Tensor:
        '`x` rounded toward zero.'
    def trunc_(self) -> Self:
        '`trunc`, with the result written to this tensor.'
    def type(self, dtype: DType) -> Tensor:
        'This tensor with a dtype.'
    def type_as(self, other: Tensor) -> Tensor:
        'This tensor with the dtype and the device of another.'
    def unbind(self, dim: builtins.int=0, *, axis: builtins.int=0) -> tuple[Tensor, ...]:
        "PyTorch's name for `unstack`."
    @overload
    def unflatten(self, dim: builtins.int, sizes: Sequence[Size]) -> Tensor:
        'Split one axis into several, one of whose sizes may be -1.'
    @overload
    def unflatten(self, *, axis: builtins.int, sizes: Sequence[Size]) -> Tensor:
        'Split one axis into several, one of whose sizes may be -1.'
    @overload
    def unfold(self, dimension: builtins.int, size: Size, step: builtins.int) -> Tensor:
        'Windows of `size` elements, `step` apart, along a new last axis, as a read-only copy.'
    @overload
    def unfold(self, dimension: builtins.int, *, shape: Size, step: builtins.int) -> Tensor:
        'Windows of `size` elements, `step` apart, along a new last axis, as a read-only copy.'
    def uniform_(self, a: builtins.float=0, b: builtins.float=1, *, generator: Generator | None=None) -> Self:
        'Fill `x` with numbers drawn uniformly from [a, b).'
    @overload
    def unique(self, sorted: builtins.bool=True, *, dim: builtins.int | None=None, axis: builtins.int | None=None) -> Tensor:
        'The distinct values, or slices along `dim`, in ascending order whatever `sorted` is.'
    @overload
    def unique(self, sorted: builtins.bool=True, return_inverse: builtins.bool=False, return_counts: builtins.bool=False, dim: builtins.int | None=None, *, axis: builtins.int | None=None) -> Any:
        'The distinct values, or slices along `dim`, in ascending order whatever `sorted` is.'
    @overload
    def unique_consecutive(self, *, dim: builtins.int | None=None, axis: builtins.int | None=None) -> Tensor:
        'The first of each run of equal values, or of equal slices along `dim`.'
    @overload
    def unique_consecutive(self, return_inverse: builtins.bool=False, return_counts: builtins.bool=False, dim: builtins.int | None=None, *, axis: builtins.int | None=None) -> Any:
        'The first of each run of equal values, or of equal slices along `dim`.'
    @overload
    def unsqueeze(self, dim: builtins.int) -> Tensor:
        'Insert one axis of size 1.'
    @overload
    def unsqueeze(self, *, axis: builtins.int) -> Tensor:
        'Insert one axis of size 1.'
    def unstack(self, *, axis: builtins.int=0, dim: builtins.int=0) -> tuple[Tensor, ...]:
        'The views at each position of an axis.'
    def var(self, dim: Axes | builtins.bool | None=None, unbiased: builtins.bool | None=None, keepdims: builtins.bool=False, *, axis: Axes | None=None, correction: builtins.float | None=None, keepdim: builtins.bool=False) -> Tensor:
        'The variance, with the divisor n - `correction`. `correction` must be given.'
    def vdot(self, other: Tensor) -> Tensor:
        '`dot`, with `input` conjugated.'
    @overload
    def view(self, size: Sizes, *more: Size) -> Tensor:
        'Like `reshape`, but an error where that would copy.'
    @overload
    def view(self, *, shape: Sizes) -> Tensor:
        'Like `reshape`, but an error where that would copy.'
    def view_as(self, other: Tensor) -> Tensor:
        'A view with the shape of `other`.'
    def vsplit(self, indices_or_sections: builtins.int | Sequence[Size]) -> tuple[Tensor, ...]:
        '`tensor_split` along the first of two or more axes. Sections must be equal.'
    def where(self, condition: Tensor, other: Operand) -> Tensor:
        'This tensor where `condition` holds, and `other` elsewhere.'
    def xlogy(self, other: Operand) -> Tensor:
        '`x1 * log(x2)`, and 0 where `x1` is 0 and `x2` is not NaN.'
    def xlogy_(self, other: Operand) -> Self:
        '`xlogy`, with the result written to this tensor.'
    def zero_(self) -> Self:
        'Set every element to 0.'
