"""The optimizers' kernels, which write their parameters and state."""

from functools import partial
from typing import Any

from oarlock.verify import require, rule
from oarlock.verify.constraints import between, positive


def _given(xp: Any, results: Any, a: Any) -> Any:
    """The results, without the places of optional state that the call does not have."""
    state = a.param, a.moment1, a.moment2, a.moment2_max, a.beta1_pow, a.beta2_pow, a.master_param
    return [result for result, given in zip(results, state) if given is not None]


_step_rule = partial(
    rule,
    inputs={
        **dict.fromkeys(("moment2", "moment2_max"), positive),
        **dict.fromkeys(("learning_rate", "beta1_pow", "beta2_pow"), between(0.1, 0.9)),
        **dict.fromkeys(("beta1", "beta2", "epsilon"), between(0.1, 0.9)),
    },
    writes=True,
    grad=False,
    canonical=_given,
)


@_step_rule("_C_ops.adamw_")
def adamw(
    xp: Any,
    param: Any,
    grad: Any,
    learning_rate: Any,
    moment1: Any,
    moment2: Any,
    moment2_max: Any,
    beta1_pow: Any,
    beta2_pow: Any,
    master_param: Any,
    skip_update: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    lr_ratio: float,
    coeff: float,
    with_decay: bool,
    lazy_mode: bool,
    min_row_size_to_use_multithread: int,
    multi_precision: bool,
    use_global_beta_pow: bool,
    amsgrad: bool,
) -> Any:
    """`beta1_pow` and `beta2_pow` hold the powers for this step, and then those for the next."""
    require(param.shape == grad.shape == moment1.shape == moment2.shape, "the shapes differ")
    require(moment2_max is not None or not amsgrad, "AMSGrad needs moment2_max")
    require(master_param is not None or not multi_precision, "multi_precision needs master_param")
    wide = xp.promote_types(param.dtype, xp.float32)

    def number(value: Any) -> Any:
        return value.to(wide).reshape(()) if xp.is_tensor(value) else value

    beta1, beta2, gradient = number(beta1), number(beta2), grad.to(wide)
    mean = beta1 * moment1.to(wide) + (1 - beta1) * gradient
    square = beta2 * moment2.to(wide) + (1 - beta2) * gradient * gradient
    largest = xp.maximum(square, moment2_max.to(wide)) if amsgrad else square
    rate = number(learning_rate) * lr_ratio
    spread = xp.sqrt(largest / (1 - number(beta2_pow))) + number(epsilon)
    weight = (master_param if multi_precision else param).to(wide)
    weight = weight * (1 - rate * coeff) if with_decay else weight
    weight = weight - rate * mean / (1 - number(beta1_pow)) / spread
    writes = [(param, weight), (moment1, mean), (moment2, square)]
    writes += [(moment2_max, largest)] * amsgrad + [(master_param, weight)] * multi_precision
    if not use_global_beta_pow:
        writes += [(beta1_pow, beta1_pow * beta1), (beta2_pow, beta2_pow * beta2)]
    for state, value in writes:
        value = value.to(state.dtype)
        state.copy_(value if skip_update is None else xp.where(skip_update.any(), state, value))
    return param, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param


@_step_rule("_C_ops.adam_")
def adam(
    xp: Any,
    param: Any,
    grad: Any,
    learning_rate: Any,
    moment1: Any,
    moment2: Any,
    moment2_max: Any,
    beta1_pow: Any,
    beta2_pow: Any,
    master_param: Any,
    skip_update: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    lazy_mode: bool,
    min_row_size_to_use_multithread: int,
    multi_precision: bool,
    use_global_beta_pow: bool,
    amsgrad: bool,
) -> Any:
    moments = moment1, moment2, moment2_max
    state = param, grad, learning_rate, *moments, beta1_pow, beta2_pow, master_param, skip_update
    no_decay = 1.0, 0.0, False, False, 0
    modes = multi_precision, use_global_beta_pow, amsgrad
    return adamw(xp, *state, beta1, beta2, epsilon, *no_decay, *modes)


@_step_rule("_C_ops.merged_adam_")
def merged_adam(
    xp: Any,
    param: Any,
    grad: Any,
    learning_rate: Any,
    moment1: Any,
    moment2: Any,
    moment2_max: Any,
    beta1_pow: Any,
    beta2_pow: Any,
    master_param: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    multi_precision: bool,
    use_global_beta_pow: bool,
    amsgrad: bool,
) -> Any:
    state = moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param
    lists = [[None] * len(param) if x is None else x for x in (param, grad, learning_rate, *state)]
    require(all(len(each) == len(param) for each in lists), "each parameter has its own state")
    options = None, beta1, beta2, epsilon, False, 0, multi_precision, use_global_beta_pow, amsgrad
    for tensors in zip(*lists):
        arguments: list[Any] = [*tensors, *options]
        adam(xp, *arguments)
    return param, *state


@rule("_C_ops.squared_l2_norm nn.clip._squared_l2_norm")
def squared_l2_norm(xp: Any, x: Any) -> Any:
    wide = x.to(xp.promote_types(x.dtype, xp.float32))
    return (wide * wide).sum().reshape(1).to(x.dtype)
