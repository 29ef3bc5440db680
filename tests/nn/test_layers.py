"""Every module against PyTorch's, from the same weights: values, gradients and state."""

import math

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn
from tests.modes import both_modes, compiled, eagerly
from tests.stories import assert_alike, same_as_pytorch

PLAIN = "ReLU ReLU6 SELU SiLU Mish Hardsigmoid Hardswish Sigmoid Tanh LogSigmoid Softsign"
PLAIN += " Tanhshrink LeakyReLU ELU CELU GELU Softplus Hardtanh Hardshrink Softshrink"
ACTIVATIONS = [f"{name}()" for name in PLAIN.split()]
ACTIVATIONS += ["GELU('tanh')", "Softplus(2, 5)", "ELU(0.5)", "CELU(2.0)", "Threshold(0.5, -1.0)"]
ACTIVATIONS += ["RReLU().eval()", "PReLU()"]
# PyTorch's slope of this one is a float32 constant, which it cannot differentiate.
EXACT_IN_PYTORCH = [source for source in ACTIVATIONS if source != "Hardsigmoid()"]
DROPOUTS = ["Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "AlphaDropout"]
SMALL = "4, 2, 6, 0.0"

# A module's construction, and its call. `x`, `unit`, `signs`, `labels` and `hide` take a shape.
CASES = [
    *[(source, "x(3, 4)") for source in EXACT_IN_PYTORCH],
    *[(f"{name}(0)", "x(4, 3)") for name in ("GLU", "Softmax", "LogSoftmax", "Softmin")],
    *[(f"{name}().eval()", f"x(2, 2, {'2, ' * i})") for name, i in zip(DROPOUTS, (0, 1, 2, 3, 0))],
    ("PReLU(3, 0.1)", "x(2, 3, 2)"),
    ("LeakyReLU(0.2, inplace=True)", "x(3, 4) * 1"),
    ("Identity(3, unused=True)", "x(3)"),
    ("Flatten()", "x(2, 3, 2)"),
    ("Unflatten(1, (2, -1))", "x(2, 6)"),
    ("Linear(3, 2)", "x(2, 4, 3)"),
    ("Bilinear(3, 4, 2)", "x(2, 5, 3), x(2, 5, 4)"),
    ("Embedding(3, 2, 1, scale_grad_by_freq=True)", "labels(9)"),
    ("Embedding(3, 4, max_norm=1.0, norm_type=1)", "labels(2, 2)"),
    ("Embedding.from_pretrained(x(3, 2).detach(), False, 0)", "labels(5)"),
    ("LayerNorm((3, 4), bias=False)", "x(2, 3, 4)"),
    ("RMSNorm(4)", "x(3, 4)"),
    ("GroupNorm(2, 4)", "x(3, 4, 2)"),
    ("BatchNorm1d(3)", "x(5, 3)"),
    ("BatchNorm1d(3).eval()", "x(5, 3, 2)"),
    ("BatchNorm2d(3, momentum=None, affine=False)", "x(2, 3, 2, 2)"),
    ("BatchNorm3d(2, track_running_stats=False).eval()", "x(2, 2, 2, 1, 2)"),
    ("InstanceNorm1d(3)", "x(3, 5)"),
    ("InstanceNorm2d(3, affine=True, track_running_stats=True)", "x(2, 3, 2, 2)"),
    ("InstanceNorm3d(2, track_running_stats=True).eval()", "x(2, 2, 2, 1, 2)"),
    ("CosineSimilarity()", "x(3, 4), x(3, 4)"),
    ("PairwiseDistance(3)", "x(3, 4), x(4)"),
    *[(name, "x(3, 4), x(3, 4)") for name in ("MSELoss()", "L1Loss()", "SmoothL1Loss(beta=2)")],
    ("HuberLoss('none', 2.0)", "x(3, 4), target=x(3, 4)"),
    ("PoissonNLLLoss(full=True)", "x(6), unit(6) * 3"),
    ("GaussianNLLLoss(eps=0.5)", "x(3, 4), x(3, 4), unit(3, 4)"),
    (
        "CrossEntropyLoss(unit(3).detach(), ignore_index=1, label_smoothing=0.1)",
        "x(9, 3), labels(9)",
    ),
    ("CrossEntropyLoss(unit(3).detach(), reduction='none')", "x(2, 3, 2), unit(2, 3, 2)"),
    ("NLLLoss(unit(3).detach())", "x(2, 3, 2), labels(2, 2)"),
    ("BCELoss(unit(4).detach())", "unit(3, 4), unit(3, 4)"),
    ("BCEWithLogitsLoss(pos_weight=unit(4).detach())", "x(3, 4) * 30, unit(3, 4)"),
    ("MultiLabelSoftMarginLoss()", "x(3, 4), unit(3, 4)"),
    ("KLDivLoss(reduction='batchmean')", "x(3, 4), unit(3, 4)"),
    ("SoftMarginLoss()", "x(6), signs(6)"),
    ("HingeEmbeddingLoss()", "x(6), signs(6)"),
    ("MarginRankingLoss(0.5)", "x(6), x(6), signs(6)"),
    ("CosineEmbeddingLoss()", "x(6, 3), x(6, 3), signs(6)"),
    ("TripletMarginLoss(swap=True)", "x(6, 3), x(6, 3), x(6, 3)"),
    (
        "MultiheadAttention(4, 2)",
        "x(3, 2, 4), x(5, 2, 4), x(5, 2, 4), hide(2, 5), True, hide(3, 5)",
    ),
    (
        "MultiheadAttention(4, 2, 0.5, False, True, True, 3, 5, batch_first=True).eval()",
        "x(2, 3, 4), x(2, 5, 3), x(2, 5, 5), attn_mask=x(4, 3, 5), average_attn_weights=False",
    ),
    ("MultiheadAttention(4, 1)", "x(3, 4), x(5, 4), x(5, 4), hide(5)"),
    (f"TransformerEncoderLayer({SMALL}, 'gelu', norm_first=True)", "x(3, 4), hide(3, 3)"),
    (f"TransformerDecoderLayer({SMALL}, nn.SiLU(), bias=False)", "x(3, 2, 4), x(5, 2, 4)"),
    (
        f"TransformerEncoder(nn.TransformerEncoderLayer({SMALL}, batch_first=True), 2)",
        "x(2, 3, 4), src_key_padding_mask=hide(2, 3)",
    ),
    (
        f"TransformerDecoder(nn.TransformerDecoderLayer({SMALL}), 1, nn.RMSNorm(4))",
        "x(3, 4), x(5, 4), None, hide(3, 5)",
    ),
    (
        "Transformer(4, 2, 1, 1, 6, 0.0, batch_first=True)",
        "x(2, 5, 4), x(2, 3, 4), memory_key_padding_mask=hide(2, 5), tgt_is_causal=True,"
        "tgt_mask=nn.Transformer.generate_square_subsequent_mask(3).double()",
    ),
]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def vocabulary(xp):
    """What the cases are written in, which draws the same numbers in any `xp`; and the leaves."""
    rng, leaves = np.random.default_rng(0), []

    def uniform(low, high):
        def draw(*shape):
            leaves.append(xp.tensor(rng.uniform(low, high, shape), requires_grad=True))
            return leaves[-1]

        return draw

    return {
        "nn": xp.nn,
        "x": uniform(-4, 4),
        "unit": uniform(0.1, 0.9),
        "signs": lambda *shape: xp.tensor(rng.choice([-1.0, 1.0], shape)),
        "labels": lambda *shape: xp.tensor(rng.integers(0, 3, shape)),
        "hide": lambda *shape: xp.tensor((rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)),
        "call": lambda *args, **kwargs: (args, kwargs),
    }, leaves


def outcome(xp, source, arguments, run):
    words, leaves = vocabulary(xp)
    module = eval(f"nn.{source}", words).double()
    with xp.no_grad():
        for name, x in module.state_dict().items():
            if x.is_floating_point():
                x.copy_(words["unit"](*x.shape) - (0 if "var" in name or "Loss" in source else 0.5))
    leaves.clear()
    forward, results = run(module), []
    for _ in range(2):
        args, kwargs = eval(f"call({arguments})", words)
        result = forward(*args, **kwargs)
        results += result if isinstance(result, tuple) else [result]
    sum((y + 1).sin().sum() for y in results).backward()
    gradients = [x.grad for x in (*leaves, *module.parameters())]
    return results, gradients, list(module.state_dict().items())


@pytest.mark.parametrize(("source", "arguments"), CASES, ids=[source for source, _ in CASES])
def test_values_gradients_and_state(source, arguments):
    expected = outcome(torch, source, arguments, eagerly)
    assert_alike(outcome(ol, source, arguments, eagerly), expected)


# The rest are one operator each, and `tests/ops` compiles those.
COMPOSITE = [
    case for case in CASES if case[0].startswith(("BatchNorm2d", "Multihead", "Transformer("))
]


@pytest.mark.parametrize(("source", "arguments"), COMPOSITE, ids=[case[0] for case in COMPOSITE])
def test_compiled(source, arguments):
    expected = outcome(torch, source, arguments, eagerly)
    assert_alike(outcome(ol, source, arguments, compiled), expected)


def test_every_module_has_a_case():
    families = ("activations", "attention", "dropouts", "layers", "losses", "normalization")
    homes = {f"oarlock.nn.{name}" for name in (*families, "transformer")}
    names = {name for name in nn.__all__ if getattr(getattr(nn, name), "__module__", 0) in homes}
    sources = [*ACTIVATIONS, *(source for source, _ in CASES)]
    assert names == {source.partition("(")[0].partition(".")[0] for source in sources}


@pytest.mark.parametrize(
    "source",
    [
        "Bilinear(50, 4, 1000)",
        "PReLU(3)",
        "BatchNorm1d(3)",
        "MultiheadAttention(600, 2, add_bias_kv=True, kdim=20)",
        "Transformer(64, 2, 1, 1, 128)",
    ],
)
def test_initial_weights_have_pytorch_s_distribution(source):
    ol.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (eval(f"nn.{source}", {"nn": xp.nn}).state_dict() for xp in (ol, torch))
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        a, b = ours[name].double().numpy(), expected.double().numpy()
        error = 5 * b.std() / math.sqrt(b.size)
        np.testing.assert_allclose([a.mean(), a.std()], [b.mean(), b.std()], 0, error, err_msg=name)


def three_derivatives(xp, activation, x):
    found = [activation(x := x.detach().requires_grad_())]
    for _ in range(3):
        # The sine keeps each derivative a function of `x`, where it would be a constant.
        total = found[-1].sum() + 0 * x.sin().sum()
        found += xp.autograd.grad(total, x, create_graph=True)
    return found


def saturated(xp, x, sources):
    modules = [eval(f"nn.{source}", {"nn": xp.nn}).to(x.dtype) for source in sources]
    return lambda x: [xp.stack(three_derivatives(xp, module, x)) for module in modules]


@both_modes
def test_saturation_to_third_order(run):
    """In float32, against PyTorch in float64, where nothing has overflowed yet."""
    sources = EXACT_IN_PYTORCH
    x = [-200.0, -95.0, -30.0, 30.0, 95.0, 200.0]
    expected = saturated(torch, wide := torch.tensor(x).double(), sources)(wide)
    for source, ours, theirs in zip(
        sources, run(saturated(ol, x := ol.tensor(x), sources))(x), expected
    ):
        theirs = theirs.detach().numpy()
        if source == "GELU('tanh')":  # its third derivative, NaN in PyTorch, is below 1e-300 here
            theirs[3] = 0
        np.testing.assert_allclose(ours.detach(), theirs, 1e-5, 1e-6, False, source)


@pytest.mark.parametrize("source", ACTIVATIONS)
def test_derivatives_are_finite_far_out(source):
    x = ol.tensor([-1e9, -1e4, 1e4, 1e9])
    assert saturated(ol, x, [source])(x)[0].isfinite().all()


@pytest.mark.parametrize("source", ACTIVATIONS)
@same_as_pytorch
def test_slopes_at_kinks(xp, source):
    x = xp.tensor([-3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0], requires_grad=True)
    y = eval(f"nn.{source}", {"nn": xp.nn})(x)
    return y, xp.autograd.grad(y.sum(), x)


@same_as_pytorch
def test_losses_at_their_edges(xp):
    functional = xp.nn.functional
    scores = xp.tensor([[0.0, -math.inf, 1.0], [500.0, -500.0, 0.0]], requires_grad=True)
    chances = xp.tensor([0.0, 1.0, 1e-30], requires_grad=True)
    losses = [
        functional.cross_entropy(scores, xp.tensor([2, 1])),
        functional.cross_entropy(scores, xp.tensor([-100, -100])),
        functional.binary_cross_entropy(chances, xp.tensor([1.0, 0.0, 1.0])),
        functional.kl_div(chances, xp.tensor([0.0, 1.0, 0.0]), reduction="sum"),
    ]
    return [(y, xp.autograd.grad(y, [scores, chances], allow_unused=True)) for y in losses]


def test_running_statistics_in_a_compiled_step_with_any_batch_size():
    def story(xp, run):
        norms = xp.nn.ModuleList(xp.nn.BatchNorm1d(3, momentum=m) for m in (0.2, None)).double()

        def step(x):
            norms.zero_grad()
            loss = sum((norm(x) + 1).sin().sum() for norm in norms)
            loss.backward()
            return loss

        step, rng = run(step, dynamic={"x": 0}), np.random.default_rng(0)
        losses = [step(xp.tensor(rng.normal(size=(n, 3)))) for n in (4, 9, 0, 2)]
        norms.eval()
        losses += [step(xp.tensor(rng.normal(size=(n, 3)))) for n in (5, 1)]
        return step, (losses, norms.state_dict(), [x.grad for x in norms.parameters()])

    step, ours = story(ol, compiled)
    assert_alike(ours, story(torch, eagerly)[1])
    assert step.stats().traces == 2


@both_modes
def test_a_batch_of_one_is_refused_and_changes_nothing(run):
    norm = nn.BatchNorm1d(2)
    forward = run(lambda x: norm(x), dynamic={"x": 0})
    forward(ol.randn(3, 2))
    before = {name: x.tolist() for name, x in norm.state_dict().items()}
    with pytest.raises(ValueError, match="one value for each channel"):
        forward(ol.ones(1, 2))
    assert {name: x.tolist() for name, x in norm.state_dict().items()} == before


def test_one_trace_serves_a_transformer_at_any_batch_size_and_length():
    layer = nn.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True)
    forward = ol.compile(lambda x: layer(x, is_causal=True), dynamic={"x": (0, 1)})
    for shape in ((2, 3, 4), (3, 7, 4), (1, 1, 4)):
        x = ol.randn(shape)
        mask = nn.Transformer.generate_square_subsequent_mask(shape[1])
        with ol.no_grad():
            np.testing.assert_allclose(forward(x), layer(x, mask), atol=1e-5)
    assert forward.stats().traces == 1


def test_attention_names_a_wrong_mask():
    attention, x = nn.MultiheadAttention(4, 2), ol.ones(3, 2, 4)
    with pytest.raises(ValueError, match=r"key_padding_mask has shape \(3, 2\), not \(2, 3\)"):
        attention(x, x, x, ol.ones(3, 2).bool())
    with pytest.raises(ValueError, match="batches or lengths"):
        attention(x, x[:, :1], x[:, :1])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_channel_is_dropped_whole(rank):
    ol.manual_seed(0)
    y = getattr(nn, f"Dropout{rank}d")(0.75)(ol.ones(40, 50, *[2] * rank)).flatten(2)
    assert (y == y[..., :1]).all() and set(y.flatten().tolist()) == {0, 4}
    assert 0.2 < y.mean(0).mean() / 4 < 0.3 and y.mean(0).amax() < 4 and y.mean(1).amax() < 4


def test_distributions_of_the_other_random_layers():
    ol.manual_seed(0)
    y = nn.AlphaDropout(0.3)(ol.randn(20000)).numpy()
    np.testing.assert_allclose(
        [y.mean(), y.std(), (y == np.median(y[y < -1])).mean()], [0, 1, 0.3], atol=0.03
    )
    slopes = -nn.RReLU(0.2, 0.4)(-ol.ones(5000)).numpy()
    np.testing.assert_allclose(
        [slopes.min(), slopes.mean(), slopes.max()], [0.2, 0.3, 0.4], atol=5e-3
    )
    logits = ol.tensor([0.1, 0.2, 0.7]).log().tile(8000, 1).requires_grad_()
    draws = nn.functional.gumbel_softmax(logits, hard=True)
    assert set(draws.flatten().tolist()) == {0, 1}
    np.testing.assert_allclose(draws.detach().mean(0), [0.1, 0.2, 0.7], atol=0.02)
    assert (ol.autograd.grad(draws[:, 0].sum(), logits)[0][:, 0] >= 0).all()
    values = nn.functional.scaled_dot_product_attention(
        ol.zeros(8000, 1), ol.zeros(2, 1), ol.ones(2, 1), dropout_p=0.5
    )
    np.testing.assert_allclose(
        values.long().flatten().bincount() / 8000, [0.25, 0.5, 0.25], atol=0.02
    )
