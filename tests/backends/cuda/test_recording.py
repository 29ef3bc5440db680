"""What another GPU runs is recorded as CUDA C, and the script compiles all of it or fails."""

import pytest

import oarlock as ol
from oarlock.backends.cuda.dialect import CudaC
from tests.backends.cuda import compile_recorded
from tests.backends.cuda.recording import recording


@pytest.mark.only_on("webgpu")
def test_another_gpus_kernels_are_recorded_in_both_precisions(device, tmp_path, capsys):
    x = ol.ones(3, device=device)
    with recording(tmp_path):
        result = ol.compile(lambda x: (x * 1.2345).atan())(x)
    assert result.tolist() == pytest.approx([0.88996] * 3, 1e-4)
    sources = [path.read_text() for path in tmp_path.iterdir()]
    assert sorted(("atanf(" in text, "atan(" in text) for text in sources) == [(0, 1), (1, 0)]
    compile_recorded.main([str(tmp_path), "--jobs=1"])
    assert "compiled 2 kernels" in capsys.readouterr().out


def test_each_kernel_that_does_not_compile_is_named(tmp_path):
    for name, body in ("a", ""), ("b", "nonsense();"), ("c", "return;"):
        (tmp_path / f"{name}.cu").write_text(CudaC().source(body, 1))
    with pytest.raises(SystemExit, match=r'(?s)b\.cu.*"nonsense" is undefined.*1 of 3 kernels'):
        compile_recorded.main([str(tmp_path), "--jobs=1"])


def test_a_kernel_that_keeps_values_in_memory_fails(tmp_path):
    body = "double x[99]; double* y = ol::buffer<double>(kernel_arguments.words[0]);"
    body += "for (int i = 0; i < 99; ++i) x[i] = y[i]; y[0] = x[int(y[99])];"
    (tmp_path / "a.cu").write_text(CudaC().source(body, 1))
    with pytest.raises(SystemExit, match=r"(?s)sm_75: \d+ bytes stack frame.*sm_90"):
        compile_recorded.main([str(tmp_path), "--jobs=1"])


def test_an_empty_folder_is_a_failure(tmp_path):
    with pytest.raises(SystemExit, match="holds no kernel"):
        compile_recorded.main([str(tmp_path)])
