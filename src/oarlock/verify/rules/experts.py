"""Mixtures of experts: sorting tokens into each expert's rows, and summing them back."""

import itertools
from typing import Any

import numpy as np

from oarlock.verify import Unsupported, require, rule
from oarlock.verify.constraints import Draw, between
from oarlock.verify.rules.float8 import scales
from oarlock.verify.rules.nn_arguments import in_nn, widened


def _routes(draw: Draw) -> Any:
    """Each expert has its count of tokens, none of them twice. The other places hold -1."""
    (tokens, width), counts = draw.shape, draw.a.tokens_per_expert
    if max(counts, default=0) > tokens or sum(counts) > tokens * width:
        raise Unsupported("no routing gives the experts these counts")
    routes, loads = np.full(draw.shape, -1), np.zeros(tokens, int)
    for expert, count in enumerate(counts):
        # Tokens are taken at random while there is ample room, and then the least loaded first.
        is_tight = sum(counts[expert:]) > np.count_nonzero(loads < width - 1)
        keys = np.where(loads == width, np.inf, loads * is_tight + draw.rng.random(tokens))
        chosen = np.argsort(keys)[:count]
        routes[chosen, loads[chosen]] = expert
        loads[chosen] += 1
    return draw.rng.permuted(routes, axis=1)


def _rows_of(xp: Any, table: Any, rows: Any) -> Any:
    """`table[rows]`, with zeros where a row is -1."""
    wide = table.float() if table.element_size() == 1 else table
    return xp.cat([wide, wide.new_zeros((1, *table.shape[1:]))])[rows].to(table.dtype)


def _defined(xp: Any, results: Any, a: Any) -> Any:
    gathered, rowmap, probs, scale, *experts = results
    payload = [gathered, *[scale] * (a.scale is not None)] * a.do_gather
    return [rowmap, probs.flatten(), *payload, *experts[: a.return_expert_indices]]


@rule(
    in_nn("moe_permute") + " _C_ops.moe_permute",
    inputs={"expert_routemap_topk": _routes, "expert_prob_topk": between(0, 1), "scale": scales},
    grad=False,
    canonical=_defined,
)
def moe_permute(
    xp: Any,
    hidden_states: Any,
    scale: Any,
    expert_routemap_topk: Any,
    expert_prob_topk: Any,
    num_experts: int,
    tokens_per_expert: Any,
    padding_alignment: int,
    do_gather: bool = True,
    using_ue8m0_scale: bool = False,
    return_expert_indices: bool = False,
    override_buffer_size: int = -1,
) -> Any:
    """An expert's rows hold its tokens in order, and then zeros up to the alignment."""
    if override_buffer_size != -1:
        raise Unsupported("a buffer of a given size is not covered")
    require(len(tokens_per_expert) == num_experts, "each expert has a count")
    require(expert_routemap_topk.shape == expert_prob_topk.shape, "each route has a probability")
    require(len(hidden_states) == len(expert_routemap_topk), "each token has its routes")
    sizes = [count + -count % padding_alignment for count in tokens_per_expert]
    *starts, total = itertools.accumulate(sizes, initial=0)
    hits = expert_routemap_topk.unsqueeze(-1) == xp.arange(num_experts)
    is_routed = hits.any(1)
    rowmap = xp.where(is_routed, xp.cumsum(is_routed.long(), 0) - 1 + xp.tensor(starts), -1)

    def by_row(values: Any, padding: int) -> Any:
        """From a value for each token and expert. What is not routed goes to a spare row."""
        places = xp.where(is_routed, rowmap, total).flatten()
        spread = values.expand(rowmap.shape).flatten()
        return xp.scatter(values.new_full((total + 1,), padding), 0, places, spread)[:total]

    tokens = by_row(xp.arange(len(rowmap))[:, None], -1)
    probs = by_row(xp.where(hits, expert_prob_topk.unsqueeze(-1), 0).sum(1), 0)
    states, scale = (x if x is None else _rows_of(xp, x, tokens) for x in (hidden_states, scale))
    return states, rowmap.int(), probs, scale, by_row(xp.arange(num_experts), -1).int()


def _choices(draw: Draw) -> Any:
    """Distinct experts for each token, as many as there are rows for."""
    (tokens, width), experts = draw.shape, draw.a.num_experts
    routes = draw.rng.random((tokens, max(experts, width))).argsort(1)[:, :width]
    order = draw.rng.permutation(routes.size).reshape(routes.shape)
    room = min(len(draw.a.hidden_states_unzipped), -(-3 * routes.size // 4))
    return np.where((routes < experts) & (order < room), routes, -1)


def _rowmap(draw: Draw) -> Any:
    routes, rowmap = draw.a.expert_routemap_topk, np.full(draw.shape, -1)
    tokens, places = np.nonzero(routes >= 0)
    rows = draw.rng.permutation(len(draw.a.hidden_states_unzipped))
    rowmap[tokens, routes[tokens, places]] = rows[: tokens.size]
    return rowmap


@rule(
    in_nn("moe_unpermute") + " _C_ops.moe_unpermute",
    inputs={
        "expert_routemap_topk": _choices,
        "zipped_expertwise_rowmap": _rowmap,
        "token_prob_unzipped": between(0, 1),
    },
    grad=False,
)
def moe_unpermute(
    xp: Any,
    hidden_states_unzipped: Any,
    zipped_expertwise_rowmap: Any,
    expert_routemap_topk: Any,
    token_prob_unzipped: Any,
    total_zipped_tokens: int,
    num_experts: int,
    using_mix_precision: bool = True,
    using_weighted_combine: bool = False,
) -> Any:
    rowmap, routes = zipped_expertwise_rowmap.long(), expert_routemap_topk.long()
    require(rowmap.shape == (total_zipped_tokens, num_experts), "the map is [token, expert]")
    (states,) = widened(xp, hidden_states_unzipped)
    probs = _rows_of(xp, token_prob_unzipped.flatten(), rowmap)
    # The kernel copies a token that has one expert, and so does not weight it.
    is_weighted = ((rowmap >= 0).sum(1, keepdim=True) > 1) & using_weighted_combine
    weights = xp.where(is_weighted, probs, 1)
    total = states.new_zeros((total_zipped_tokens, states.shape[1]))
    for expert in range(num_experts):
        total = total + _rows_of(xp, states, rowmap[:, expert]) * weights[:, expert, None]
    by_route = xp.where(routes >= 0, xp.gather(probs, 1, xp.clamp(routes, 0)), 0)
    return total.to(hidden_states_unzipped.dtype), by_route
