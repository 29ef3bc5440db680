"""Rules that Paddle's CPU wheel cannot prove, against loops written from its documentation."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from oarlock.verify import judge, lines, values
from oarlock.verify.case import name_in
from oarlock.verify.evaluation import evaluator
from oarlock.verify.frameworks import framework
from oarlock.verify.parser import parse
from oarlock.verify.settings import Settings
from tests.verify.samples import HERE

LINES = [x.text for name in ("gpu", "float8") for x in lines.read(HERE / f"{name}_cases.txt")]


def ran(word):
    """The arguments and the reference's results, for each line that has `word`."""
    chosen = [line for line in LINES if word in line]
    assert chosen
    for line in chosen:
        call = judge._bound(parse(line), name_in(line), Settings())
        call = replace(call, arrays=values.drawn(call.rule, call.arguments, 0, values.Plan()))
        outcome = evaluator(framework("reference", Settings()), call, 0)(call.arrays)
        assert not outcome.error, outcome.error
        yield call.a, [x for name, x in outcome.orders[0].items() if name.startswith("result")]


def unpacked(scale):
    if scale.dtype != np.int32:
        return scale
    return 2.0 ** (np.ascontiguousarray(scale).view(np.uint8) - 127.0)


def check_quantized(x, quantized, scale, height, is_power):
    assert quantized.dtype == ml_dtypes.float8_e4m3fn and quantized.shape == x.shape
    scale = unpacked(scale)
    for row in range(0, len(x), height):
        for column in range(0, x.shape[1], 128):
            place = np.s_[row : row + height, column : column + 128]
            block, factor = x[place].astype(float), scale[row // height, column // 128]
            least = np.abs(block).max() / 448
            assert factor == pytest.approx(
                2 ** np.ceil(np.log2(least)) if is_power else least, 1e-5
            )
            restored = quantized[place].astype(float) * factor
            np.testing.assert_allclose(restored, block, 0.0626, factor * 2**-10)
    assert len(np.unique(scale)) > 1, "one scale for all would hide a wrong index"


def swiglu(x, limit=None):
    gate, value = np.split(x.astype(float), 2, -1)
    if limit is not None:
        gate, value = np.minimum(gate, limit), np.clip(value, -limit, limit)
    return gate / (1 + np.exp(-gate)) * value


def test_quantizing_in_blocks():
    for a, results in ran("fp8_quant_blockwise"):
        height = int(a.quant_method.partition("x")[0])
        for x, quantized, scale in zip((a.x, a.x.T), results[::2], results[1::2]):
            check_quantized(x, quantized, scale.T, height, a.using_pow2_scale)
    for a, (quantized, scale) in ran("fuse_stack_fp8"):
        check_quantized(np.concatenate(a.x), quantized, scale, 128, False)
    for a, (quantized, scale) in ran("fuse_stack_transpose"):
        check_quantized(np.concatenate([x.T for x in a.x]), quantized, scale.T[::128], 128, True)


def test_quantizing_after_swiglu():
    for a, (quantized, scale) in ran("swiglu_fp8_quant"):
        y = swiglu(a.x, a.limit) * (1 if a.prob is None else a.prob)
        check_quantized(y, quantized, scale, 1, a.is_power)
    for a, (quantized, scale) in ran("swiglu_act_quant"):
        check_quantized(swiglu(a.x) * a.prob, quantized, scale, 1, False)


def test_dequantizing():
    for a, (y,) in ran("act_dequant"):
        factors = np.repeat(unpacked(a.x_scale), 128, 1)[:, : a.x.shape[1]]
        np.testing.assert_allclose(y.astype(float), a.x.astype(float) * factors, 2**-8)


def test_tokens_go_to_their_experts_in_order():
    for a, (rowmap, probs, states, *_) in ran("moe_permute"):
        start, used = 0, []
        for expert, count in enumerate(a.tokens_per_expert):
            tokens, places = np.nonzero(a.expert_routemap_topk == expert)
            rows = list(range(start, start + count))
            assert rowmap[tokens, expert].tolist() == rows
            assert states[rows].tobytes() == a.hidden_states[tokens].tobytes()
            assert probs[rows].tolist() == a.expert_prob_topk[tokens, places].tolist()
            start, used = start + count + -count % a.padding_alignment, used + rows
        assert len(states) == start and (rowmap >= 0).sum() == len(used)
        assert not np.delete(states.astype(float), used, 0).any()


def test_tokens_are_summed_back():
    for a, (states, probs) in ran("moe_unpermute"):
        given = a.token_prob_unzipped.ravel()
        for token, routes in enumerate(a.expert_routemap_topk):
            rows = a.zipped_expertwise_rowmap[token, routes[routes >= 0]]
            weights = given[rows, None] if a.using_weighted_combine and len(rows) > 1 else 1
            total = (a.hidden_states_unzipped[rows].astype(float) * weights).sum(0)
            np.testing.assert_allclose(states[token].astype(float), total, 2**-7, 1e-6)
            assert probs[token, routes >= 0].tolist() == given[rows].tolist()
            assert (rows >= 0).all() and not probs[token, routes < 0].any()


def is_hidden(a, batch, head, row, column):
    if a.window_size:
        return abs(row - column) > a.window_size
    spans = a.startend_row_indices[batch]
    match a.causal, *spans[head * len(spans) // a.query.shape[2], column]:
        case True, start:
            return row < column or row >= start
        case True, start, end:
            return row < column or start <= row < end
        case False, start, end:
            return row >= start or row < end
        case False, start, end, first, last:
            return start <= row < end or first <= row < last


def test_flashmask_hides_the_rows_that_it_names():
    for a, (y,) in ran("flashmask"):
        for batch, row, head in np.ndindex(y.shape[:3]):
            seen = [n for n in range(a.key.shape[1]) if not is_hidden(a, batch, head, row, n)]
            place = batch, seen, head * a.key.shape[2] // y.shape[2]
            weights = np.exp(a.key[place] @ a.query[batch, row, head] / y.shape[3] ** 0.5)
            wanted = weights / weights.sum() @ a.value[place]
            np.testing.assert_allclose(y[batch, row, head], wanted, 1e-4, 1e-5)


def test_rms_norm():
    for a, (y,) in ran("functional.rms_norm"):
        wanted = a.input / np.sqrt((a.input**2).mean(-1, keepdims=True) + a.eps) * a.weight
        np.testing.assert_allclose(y, wanted, 1e-5)


def test_a_linear_layers_gradients_are_added():
    for a, (dweight, *dbias) in ran("param_grad_add"):
        x, dout = (t.astype(float).reshape(-1, t.shape[-1]) for t in (a.x, a.dout))
        wanted = x.T @ dout + (0 if a.dweight is None else a.dweight)
        np.testing.assert_allclose(dweight, wanted, 1e-5, 1e-5)
        if a.has_bias:
            np.testing.assert_allclose(dbias[0], dout.sum(0) + a.dbias, 1e-5, 1e-5)
