"""A pre-norm transformer block with causal attention and SwiGLU: 8 x 128 tokens of width 256."""

BATCH, TOKENS, WIDTH, HEADS, HIDDEN = 8, 128, 256, 4, 704


def program(fw):
    xp = fw.xp

    def block(w, x):
        batch, tokens, _ = x.shape
        normed = fw.layer_norm(x, w["norm1.weight"], w["norm1.bias"])
        q, k, v = (
            xp.permute_dims(
                xp.reshape(fw.linear(normed, w[name]), (batch, tokens, HEADS, -1)), (0, 2, 1, 3)
            )
            for name in ("query", "key", "value")
        )
        heads = xp.permute_dims(fw.attention(q, k, v), (0, 2, 1, 3))
        x = x + fw.linear(xp.reshape(heads, x.shape), w["output"])
        normed = fw.layer_norm(x, w["norm2.weight"], w["norm2.bias"])
        gated = fw.nn.silu(fw.linear(normed, w["gate"])) * fw.linear(normed, w["up"])
        return x + fw.linear(gated, w["down"])

    def step(weights, x, target):
        return fw.gradients(lambda w: xp.mean((block(w, x) - target) ** 2), weights)

    return step


def data(rng):
    shapes = dict.fromkeys(("query", "key", "value", "output"), (WIDTH, WIDTH))
    shapes |= {"gate": (HIDDEN, WIDTH), "up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}
    weights = {name: rng.normal(0, shape[1] ** -0.5, shape) for name, shape in shapes.items()}
    for name in ("norm1", "norm2"):
        weights[f"{name}.weight"] = rng.normal(1, 0.1, WIDTH)
        weights[f"{name}.bias"] = rng.normal(0, 0.1, WIDTH)
    return [(weights, *rng.normal(size=(2, BATCH, TOKENS, WIDTH)))]
