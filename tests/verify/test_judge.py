import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol
from oarlock.verify import lines
from oarlock.verify.frameworks import Framework, Oarlock
from oarlock.verify.judge import judge
from oarlock.verify.settings import Settings

pytestmark = pytest.mark.usefixtures("planted")
CUSTOM = [line.text for line in lines.read(Path(__file__).with_name("custom_cases.txt"))]


def judged(name, shape=(5, 4), dtype="float32", **settings):
    return judge(f'paddle.planted.{name}(Tensor({list(shape)},"{dtype}"), )', Settings(**settings))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("right", "pass", ""),
        ("right_write", "pass", ""),
        ("scaled", "mismatch", "20 of 20 elements differ"),
        ("one_element", "mismatch", "4 of 20 elements differ; at [3, "),
        ("shape", "mismatch", "[1, 5, 4], expected"),
        ("structure", "mismatch", "structure"),
        ("none", "mismatch", "None, expected"),
        ("stray_write", "mismatch", "input x"),
        ("lost_write", "mismatch", "input x"),
        ("dropped_gradient", "grad_mismatch", "gradient of x"),
        ("scaled_gradient", "grad_mismatch", "gradient of x"),
        ("second_gradient", "grad_mismatch", "second gradient of x"),
        ("both_underived", "grad_mismatch", "finite differences"),
        ("torch_underived", "pass", ""),
        ("torch_wrong", "known_difference", "finite differences agree with the target"),
        ("listed", "known_difference", "PyTorch has it wrong"),
        ("nothing", "reference_error", "nothing to compare"),
        ("outside", "reference_error", "every result is NaN"),
        ("raises", "target_error", "no such call"),
        ("lenient", "reference_error", "no such call"),
        ("invalid", "both_reject", "no such call"),
        ("misspelt", "reference_error", "sine"),
        ("unsupported", "no_rule", "not this form"),
        ("absent", "no_rule", "has no rule"),
    ],
)
def test_each_planted_fault_gets_its_verdict(name, verdict, words, dtype):
    finding = judged(name, dtype=dtype)
    assert finding.verdict == verdict and words in finding.detail, finding


def test_a_pass_says_what_was_compared():
    assert judged("right").compared == ("values", "gradients", "second gradients")
    assert "gradients by finite differences" in judged("torch_underived").compared


@pytest.mark.parametrize("shape", [(3,), (0, 3)])
def test_dtype_and_shape_count_even_without_elements(shape):
    assert "float64" in judged("dtype", shape).detail
    assert judged("shape", shape).verdict == "mismatch"
    assert judged("right", shape).verdict == "pass"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_have_tolerances_of_their_own(dtype):
    assert judged("right", dtype=dtype).verdict == "pass"
    assert judged("coarse", dtype=dtype).verdict == "mismatch"
    assert judged("dropped_gradient", dtype=dtype).verdict == "grad_mismatch"


def test_a_long_sum_may_be_reordered_but_not_wrong():
    assert judged("reordered_sum", (100_000,)).verdict == "pass"
    assert judged("scaled_sum", (100_000,)).verdict == "mismatch"


@pytest.mark.parametrize("seed", range(8))
def test_a_derivative_may_cancel_to_rounding_errors(seed):
    line = 'paddle.nn.functional.normalize(Tensor([1],"float32"), axis=0, )'
    assert judge(line, Settings(seed=seed)).verdict == "pass"


def test_a_chosen_tolerance_replaces_the_usual_one():
    assert judged("scaled", rtol=0.01).verdict == "pass"
    assert judged("scaled", atol=0, rtol=0.0001).verdict == "mismatch"


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("normal", "pass"),
        ("channels", "pass"),
        ("wide_normal", "mismatch"),
        ("constant", "mismatch"),
    ],
)
def test_random_operators_are_compared_by_distribution(name, verdict):
    assert judged(name, (4, 200)).verdict == verdict


@pytest.mark.parametrize(
    ("name", "dtype", "draw"),
    [
        ("at_zero", "float32", "one_zero"),
        ("at_ties", "float32", "ties"),
        ("at_infinity", "float32", "infinities"),
        ("at_nan", "float32", "nan"),
        ("at_extremes", "int64", "extremes"),
        ("at_strides", "float32", "transposed"),
    ],
)
def test_edge_values_find_what_normal_ones_miss(name, dtype, draw):
    assert judged(name, dtype=dtype).verdict == "pass"
    finding = judged(name, dtype=dtype, values="edge")
    assert (finding.verdict, finding.draw) == ("mismatch", draw)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('paddle.sign(Tensor([4],"float32"), )', "sign of NaN"),
        ('paddle.floor_divide(Tensor([8],"float32"), 1.0, )', "floor(x / y)"),
        ('paddle.gcd(Tensor([2, 1],"int32"), Tensor([40],"int32"), )', "negative"),
        ('paddle.i0(Tensor([4],"float64"), )', "there is a limit"),
        (
            'paddle.bmm(Tensor([1, 3, 40],"complex64"), Tensor([1, 40, 3],"complex64"), )',
            "complex infinity",
        ),
        ('paddle.pdist(Tensor([6, 8],"float32"), 2.5, )', "finite differences agree"),
    ],
)
def test_a_known_difference_holds_at_its_edge_alone(line, words):
    assert judge(line, Settings()).verdict == "pass"
    finding = judge(line, Settings(values="edge"))
    assert finding.verdict == "known_difference" and words in finding.detail, finding


def test_a_pass_names_the_draws_that_both_sides_rejected():
    assert judged("finite", values="edge").detail.endswith("in the draws infinities, nan")


def test_values_depend_on_the_line_and_the_seed_alone():
    assert judged("scaled").detail == judged("scaled").detail != judged("scaled", seed=1).detail


def test_a_case_is_too_large_by_its_shapes():
    line = 'paddle.planted.right(Tensor([4294967295, 4294967295],"float32"), )'
    assert judge(line, Settings(), memory=1 << 30).verdict == "too_large"


def test_a_compiled_result_may_have_a_size_that_depends_on_values():
    assert "second gradients" in judged("selection", (50, 60), compile=True).compared


@pytest.mark.parametrize("api", ["item", "tolist", "__bool__"])
def test_python_values_are_read_outside_the_compiled_program(api):
    line = f'paddle.Tensor.{api}(Tensor([1, 1],"float32"), )'
    assert judge(line, Settings(compile=True)).verdict == "pass"


def test_an_error_names_the_line_of_its_rule():
    line = 'paddle.bmm(Tensor([1, 2, 3],"float32"), Tensor([1, 2, 3],"float32"), )'
    assert f"at {Path(lines.__file__).parent}" in judge(line, Settings()).detail


def test_inputs_and_a_rules_own_tensors_are_made_on_the_device(monkeypatch):
    def arange(end, *, device):
        return device

    target = Oarlock(Settings(device="cpu:0"))
    monkeypatch.setattr(ol, "tensor", lambda data, *, requires_grad, device: device)
    monkeypatch.setattr(ol, "arange", arange)
    assert target.tensor(np.zeros(2)) == target.xp.arange(2) == "cpu:0"


def test_a_dtype_that_the_device_refuses_is_no_fault():
    finding = judged("right", dtype="float8_e5m2")
    assert finding.verdict == "no_rule" and "float8_e5m2" in finding.detail
    assert judged("mistyped").verdict == "target_error"


@pytest.mark.parametrize("seed", range(6))
def test_a_saturated_softmax_may_round_otherwise(seed):
    assert judged("saturated", (200, 2), seed=seed).verdict == "pass"


def test_faults_are_found_compiled_and_under_autocast():
    assert judged("dropped_gradient", compile=True).verdict == "grad_mismatch"
    assert judged("coarse", amp=True).verdict == "mismatch"
    assert judge(CUSTOM[0], Settings(amp=True)).verdict == "pass"


@pytest.mark.parametrize("options", [{"values": "edge"}, {"compile": True}], ids=str)
@pytest.mark.parametrize("line", CUSTOM, ids=range(len(CUSTOM)))
def test_matmul_and_the_swiglu_backward_pass(line, options):
    finding = judge(line, Settings(**options))
    assert finding.verdict == "pass", finding


def test_a_pass_says_when_an_arbiter_decided_it():
    assert judged("right").arbiters == ()
    finding = judged("reassociated")
    assert (finding.verdict, finding.arbiters) == ("pass", ("rounding: result",))
    assert "finite differences: gradient of x" in judged("torch_wrong").arbiters


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_float32_result_of_half_inputs_must_have_the_digits_of_float32(dtype):
    assert judged("widened", dtype=dtype).verdict == "pass"
    for name in ("widened_scaled", "widened_late", "widened_no_kernel"):
        assert judged(name, dtype=dtype).verdict == "mismatch"


def test_rounding_explains_no_more_than_half_of_the_digits():
    finding = judged("cancelled")
    assert finding.verdict == "reference_error" and "too large to tell" in finding.detail


def test_one_chosen_tolerance_leaves_the_other_at_a_hundredth():
    assert judged("scaled", atol=0).verdict == judged("scaled", rtol=0).verdict == "pass"
    assert judged("coarse", atol=0).verdict == judged("coarse", rtol=0).verdict == "mismatch"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "call",
    [
        'never_equal(Tensor([50],"float32"), Tensor([50],"float32"), )',
        'never_equal(Tensor([1],"int64"), 160, )',
        'loose_bound(Tensor([],"float64"), Tensor([],"float64"), )',
        'loose_bound(Tensor([50],"float32"), 300.5, )',
        'always_any(Tensor([500],"bool"), )',
        'never_equal(Tensor([],"bool"), Tensor([],"bool"), )',
        'never_nan(Tensor([50],"float32"), )',
        'mask_ignored(Tensor([1],"bool"), )',
        'no_ceiling(Tensor([1],"float16"), )',
    ],
)
def test_the_default_draws_have_both_outcomes(call, seed):
    assert judge(f"paddle.planted.{call}", Settings(seed=seed)).verdict == "mismatch"


def test_a_pass_says_if_a_predicate_had_one_outcome():
    assert (
        judge('paddle.isnan(Tensor([5],"int32"), )', Settings()).detail == "every draw gave False"
    )
    assert judge('paddle.isinf(Tensor([1],"float32"), )', Settings()).detail == ""


def test_a_second_run_must_give_the_same_bits():
    assert judged("unsteady").verdict == judged("right", stable=True).verdict == "pass"
    assert judged("unsteady", stable=True).verdict == "unstable"
    assert judged("normal", stable=True).verdict == "pass"


def test_a_large_case_is_compared_to_its_end_in_a_few_bytes_an_element():
    size = 24 << 20
    tracemalloc.start()
    finding = judge(f'paddle.planted.last_is_off(Tensor([{size}],"int8"), )', Settings(), 5 * size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert f"1 of {size} elements differ; at [{size - 1}]" in finding.detail
    assert peak < 5 * size


def test_a_constraint_takes_a_large_tensor_in_pieces():
    assert judge('paddle.log(Tensor([1100000],"float32"), )', Settings()).verdict == "pass"


def test_pytorch_is_a_target_but_not_against_itself():
    assert judged("right", target="torch").verdict == "pass"
    assert judged("scaled_gradient", target="torch").verdict == "grad_mismatch"
    line = 'paddle.cumsum(Tensor([2, 3],"float32"), 1, )'
    assert "the target is the reference" in judge(line, Settings(target="torch")).detail
    for devices in ({"device": "cpu:0"}, {"reference_device": "cpu:0"}):
        assert judge(line, Settings(target="torch", **devices)).verdict == "pass"


def test_compiled_pytorch_takes_no_backward_pass_from_its_cache(monkeypatch):
    import torch

    def backend(graph, inputs):
        seen.append(torch._functorch.config.enable_autograd_cache)
        return graph

    seen = []
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    assert judged("right", target="torch", compile=True, seed=78).verdict == "pass"
    assert seen == [False]


def test_compiled_pytorch_runs_no_part_of_a_call_eagerly(monkeypatch):
    import torch

    # Inductor's first kernel takes most of a minute to build.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    options = {"target": "torch", "compile": True, "seed": 77}
    assert judged("right", **options).compared == ("values", "gradients")
    assert judged("scaled_gradient", **options).verdict == "grad_mismatch"
    assert judged("invalid", **options).verdict == "both_reject"
    assert "Dynamo cannot trace" in judged("finite", **options).detail


@pytest.mark.parametrize(
    ("name", "dtype", "verdict"),
    [
        ("lost_context", "float32", "target_error"),
        ("broken_half", "float16", "target_error"),
        ("no_half", "float16", "both_reject"),
    ],
)
def test_a_reference_that_fails_for_another_reason_excuses_no_error(name, dtype, verdict):
    assert judged(name, dtype=dtype).verdict == verdict


def test_a_size_that_overflows_is_a_fault_even_in_a_case_that_barely_fits():
    line = 'paddle.planted.overflowed(Tensor([100000],"int8"), )'
    assert judge(line, Settings(), memory=1 << 20).verdict == "out_of_memory"


@pytest.mark.parametrize("name", ["one_slope_lost", "right_but_one", "surrogate"])
def test_finite_differences_hide_no_wrong_element(name):
    assert judged(name, (20, 30), "float64").verdict == "grad_mismatch"


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", ["loose_threshold", "half_up"])
def test_rounding_does_not_excuse_the_wrong_side_of_a_branch(name, dtype):
    finding = judged(name, dtype=dtype)
    assert (finding.verdict, finding.draw) == ("mismatch", "at_branches")


def test_the_gradients_of_random_operators_are_compared():
    assert judged("dropout", (4, 200)).compared == ("distribution", "gradients by distribution")
    for name in ("unscaled_backward", "redrawn_backward"):
        assert judged(name, (4, 200)).verdict == "grad_mismatch"


@pytest.mark.parametrize(
    ("call", "draw"),
    [
        ('no_epsilon(Tensor([4, 64],"float32"), )', "small"),
        ('no_epsilon(Tensor([4, 64],"bfloat16"), )', "small"),
        ('no_floor(Tensor([8, 2],"float32"), )', "tiny"),
        ('spread_once(Tensor([3],"float32"), Tensor([3],"int64"), )', "duplicates"),
        ('unused_place(Tensor([24],"float32"), Tensor([24],"int64"), )', "redrawn"),
    ],
)
def test_the_default_draws_reach_epsilons_duplicates_and_what_indices_hide(call, draw):
    finding = judge(f"paddle.planted.{call}", Settings())
    assert finding.verdict.endswith("mismatch") and finding.draw == draw, finding


@pytest.mark.parametrize(
    ("line", "wrong", "verdict"),
    [
        (
            'paddle.allclose(Tensor([20],"float32"), Tensor([20],"float32"), atol=0.001, )',
            {"atol": 0.0},
            "mismatch",
        ),
        ('paddle.logit(Tensor([20],"float32"), 0.001, )', {"eps": None}, "mismatch"),
        (
            'paddle.nn.functional.embedding(Tensor([9],"int64"), Tensor([4, 2],"float32"), '
            "scale_grad_by_freq=True, )",
            {"scale_grad_by_freq": False},
            "grad_mismatch",
        ),
        ('paddle.linalg.eigh(Tensor([4, 4],"float32"), "U", )', {"UPLO": "L"}, "mismatch"),
        ('paddle.linalg.eigvalsh(Tensor([4, 4],"complex64"), "U", )', {"UPLO": "L"}, "mismatch"),
        (
            'paddle.linalg.matrix_rank(Tensor([4, 5],"float32"), atol=0.01, )',
            {"atol": None},
            "mismatch",
        ),
    ],
)
def test_a_target_that_ignores_an_argument_is_caught(line, wrong, verdict, monkeypatch):
    def call(self, rule, case, bound):
        bound.arguments.update(wrong)
        return Framework.call(self, rule, case, bound)

    assert judge(line, Settings()).verdict == "pass"
    monkeypatch.setattr(Oarlock, "call", call)
    assert judge(line, Settings()).verdict == verdict


def test_a_known_difference_of_values_excuses_no_error(monkeypatch):
    monkeypatch.setattr(Oarlock, "call", lambda self, rule, case, bound: refuse_nan(*bound.args))

    def refuse_nan(x):
        if ol.isnan(x).any():
            raise RuntimeError("a bad index")
        return ol.sign(x)

    line = 'paddle.sign(Tensor([4],"float32"), )'
    assert judge(line, Settings(values="edge")).verdict == "target_error"
