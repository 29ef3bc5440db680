"""A framework's own LSTM module, to its weights' gradients: 100 steps, a batch of 32, 256 units."""

STEPS, BATCH, INPUTS, HIDDEN = 100, 32, 128, 256


def program(fw):
    layer = fw.modules.LSTM(INPUTS, HIDDEN, device=fw.device)

    def step(weights, sequence, target):
        def loss(weights):
            outputs, _ = fw.func.functional_call(layer, weights, (sequence,))
            return fw.xp.mean((outputs - target) ** 2)

        return fw.gradients(loss, weights)

    return step


def data(rng):
    shapes = {"weight_ih": (INPUTS,), "weight_hh": (HIDDEN,), "bias_ih": (), "bias_hh": ()}
    weights = {
        f"{name}_l0": rng.uniform(-1, 1, (4 * HIDDEN, *shape)) / HIDDEN**0.5
        for name, shape in shapes.items()
    }
    return [(weights, *(rng.normal(size=(STEPS, BATCH, n)) for n in (INPUTS, HIDDEN)))]
