"""Real Paddle 3.3.1 as the target."""

import json
import platform
import sys

import pytest

from oarlock.verify import lines
from oarlock.verify.frameworks import Uninitialized, framework
from oarlock.verify.judge import judge
from oarlock.verify.settings import Settings
from tests.verify.samples import HERE

SYSTEM = sys.platform, platform.machine()
# As in pyproject.toml. Where there is a wheel, a missing Paddle is a failure.
HAS_WHEEL = sys.version_info < (3, 14) and SYSTEM in {("linux", "x86_64"), ("darwin", "arm64")}
WHY = f"Paddle 3.3.1 has no wheel for Python {platform.python_version()} on {' '.join(SYSTEM)}"
pytestmark = [
    pytest.mark.skipif(not HAS_WHEEL, reason=WHY),
    pytest.mark.usefixtures("planted"),
    pytest.mark.filterwarnings("ignore:No ccache"),
]
PADDLE = Settings(target="paddle")
SINE = 'paddle.sin(Tensor([2, 3],"float32"), )'
EXPANDED = 'paddle.expand_as(Tensor([0],"{0}"), Tensor([3],"{0}"), )'


def test_the_gradient_of_prod_is_nan_at_a_zero():
    line = 'paddle.prod(Tensor([5],"float32"), )'
    assert judge(line, PADDLE).verdict == "pass"
    finding = judge(line, Settings(target="paddle", values="edge"))
    assert (finding.verdict, finding.draw) == ("grad_mismatch", "one_zero")
    assert "it is nan" in finding.detail


def test_indexing_a_transposed_tensor_is_wrong():
    line = (
        'paddle.Tensor.__getitem__(Tensor([4, 4],"float32"), '
        'tuple(slice(None,None,None),Tensor([3],"int64"),), )'
    )
    assert judge(line, PADDLE).verdict == "pass"
    finding = judge(line, Settings(target="paddle", values="edge"))
    assert (finding.verdict, finding.draw) == ("mismatch", "transposed")


def test_expanding_nothing_gives_garbage_and_its_backward_pass_crashes(verify, tmp_path):
    given = [EXPANDED.format("int64"), EXPANDED.format("float32"), SINE]
    (tmp_path / "a.cases").write_text("\n".join(given))
    pattern, out = f"--api_config_file_pattern={tmp_path}/*.cases", f"--log_dir={tmp_path}"
    assert verify(pattern, out, "--accuracy=True", "--test_cpu=True", "--no-shrink").exit_code == 1
    names = ["accuracy_error", "crash", "pass", "paddle_accuracy", "paddle_crash"]
    for name, line in zip(names, given * 2):
        assert (tmp_path / f"api_config_{name}.txt").read_text() == f"{line}\n"
    assert json.loads((tmp_path / "settings.json").read_text())["target"] == "paddle"


def test_paddle_only_compares_nothing_and_says_so():
    finding = judge(SINE, Settings(target="paddle", target_only=True))
    assert (finding.verdict, finding.compared) == ("pass", ())
    assert "no comparison" in finding.detail


def test_an_empty_tensor_is_a_value_and_an_uninitialized_one_is_not():
    paddle = framework("paddle", PADDLE)
    tensor = paddle.xp.zeros([0, 3])
    assert paddle.array(tensor).shape == (0, 3)
    tensor._clear_dataptr()
    assert isinstance(paddle.array(tensor), Uninitialized)


@pytest.mark.parametrize(
    ("options", "words"), [({"amp": True}, "ignores auto_cast"), ({"device": "cuda"}, "no device")]
)
def test_what_the_cpu_build_lacks_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        framework("paddle", Settings(target="paddle", **options))


def test_the_float64_run_excuses_nothing_when_it_is_another_computation():
    """The offset counts bytes, so in float64 the window is elsewhere."""
    line = 'paddle.as_strided(Tensor([12],"float32"), shape=tuple(4,2,), stride=tuple(1,1,), offset=8, )'  # noqa: E501
    assert judge(line, PADDLE).verdict == "grad_mismatch"
    assert judge(line, Settings()).verdict == "pass"


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        ('hardshrink(Tensor([3],"float32"), 0.5, )', "mismatch"),
        ('gumbel_softmax(Tensor([20, 10],"float64"), hard=True, )', "grad_mismatch"),
        ('cosine_similarity(Tensor([4, 5],"float64"), Tensor([4, 5],"float64"), )', "pass"),
        ('normalize(Tensor([1],"float32"), axis=0, epsilon=1e-10, )', "grad_mismatch"),
    ],
)
def test_thresholds_epsilons_and_random_gradients(call, verdict):
    assert judge(f"paddle.nn.functional.{call}", PADDLE).verdict == verdict


def test_paddles_kernels_agree_with_their_rules():
    found = {x.text: judge(x.text, PADDLE) for x in lines.read(HERE / "kernel_cases.txt")}
    assert {line: finding for line, finding in found.items() if finding.verdict != "pass"} == {}


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        ('_C_ops.tanh_shrink(Tensor([3],"float32"), )', "pass"),
        ('_C_ops.tanh_shrink("a string", )', "target_error"),
        ('Tensor.to_sparse_coo(Tensor([3, 3],"float32"), 2, )', "pass"),
        ('save(Tensor([3],"float32"), "{path}", )', "no_rule"),
        ('_C_ops.save(Tensor([3],"float32"), "{path}", True, False, False, )', "no_rule"),
        ('os.mkdir("{path}", )', "no_rule"),
        ('builtins.open("{path}", "w", )', "no_rule"),
        ('Tensor.__class__(Tensor([3],"float32"), )', "no_rule"),
        ("set_default_dtype(Dtype(float64), )", "no_rule"),
        ("absent(1, )", "no_rule"),
    ],
)
def test_paddle_only_needs_no_rule_and_calls_only_exported_operators(call, verdict, tmp_path):
    line = f"paddle.{call.format(path=tmp_path / 'made')}"
    assert judge(line, PADDLE).verdict == "no_rule"
    finding = judge(line, Settings(target="paddle", target_only=True))
    assert finding.verdict == verdict and not list(tmp_path.iterdir()), finding
