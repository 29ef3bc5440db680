"""A Fourier neural operator in 2-D, at the sizes of its paper's Darcy flow but on a 64 x 64 grid.

It has 4 layers of 32 channels and 12 modes, and a batch of 16 fields.
"""

from benchmarks.workloads.layers import mlp, mlp_weights

BATCH, SIDE, INPUTS, WIDTH, HEAD, MODES, LAYERS = 16, 64, 3, 32, 128, 12, 4


def program(fw):
    xp = fw.xp

    def spectral(x, weight):
        def mixed(block, w):
            return xp.einsum("bixy,ioxy->boxy", block, fw.complex(w[..., 0], w[..., 1]))

        spectrum = xp.fft.rfftn(x, axes=(2, 3))[..., :MODES]
        low, high = (
            mixed(spectrum[:, :, :MODES], weight[0]),
            mixed(spectrum[:, :, -MODES:], weight[1]),
        )
        gap = xp.zeros((*low.shape[:2], SIDE - 2 * MODES, MODES), dtype=low.dtype, device=fw.device)
        return xp.fft.irfftn(xp.concat([low, gap, high], axis=2), s=(SIDE, SIDE), axes=(2, 3))

    def operator(w, fields):
        x = xp.permute_dims(mlp(fw, w, "lift", fields, None), (0, 3, 1, 2))
        for i in range(LAYERS):
            x = fw.gelu(x) if i else x
            local = fw.convolve(x, w[f"local.{i}.weight"], w[f"local.{i}.bias"])
            x = spectral(x, w[f"spectral.{i}"]) + local
        return mlp(fw, w, "head", xp.permute_dims(x, (0, 2, 3, 1)), fw.gelu)

    def step(weights, fields, targets):
        return fw.gradients(lambda w: xp.mean((operator(w, fields) - targets) ** 2), weights)

    return step


def data(rng):
    weights = mlp_weights(rng, "lift", INPUTS, WIDTH) | mlp_weights(rng, "head", WIDTH, HEAD, 1)
    for i in range(LAYERS):
        weights[f"spectral.{i}"] = rng.normal(0, WIDTH**-0.5, (2, WIDTH, WIDTH, MODES, MODES, 2))
        weights[f"local.{i}.weight"] = rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH, 1, 1))
        weights[f"local.{i}.bias"] = rng.normal(0, 0.1, WIDTH)
    return [(weights, *(rng.normal(size=(BATCH, SIDE, SIDE, n)) for n in (INPUTS, 1)))]
