"""Dense layers whose weights are entries of one flat dict."""

from itertools import pairwise


def mlp_weights(rng, name, *widths):
    weights = {}
    for i, (inputs, outputs) in enumerate(pairwise(widths)):
        weights[f"{name}.{i}.weight"] = rng.normal(0, inputs**-0.5, (outputs, inputs))
        weights[f"{name}.{i}.bias"] = rng.normal(0, 0.1, outputs)
    return weights


def mlp(fw, weights, name, x, activation):
    """The layers that `mlp_weights` made, with `activation` between them."""
    i = 0
    while f"{name}.{i}.weight" in weights:
        x = activation(x) if i else x
        x = fw.linear(x, weights[f"{name}.{i}.weight"], weights[f"{name}.{i}.bias"])
        i += 1
    return x
