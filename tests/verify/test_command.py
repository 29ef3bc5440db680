import json
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from numpy._core import _multiarray_tests

from oarlock.cli import paddle_flags
from oarlock.verify import registry, results, workers
from oarlock.verify.fingerprints import Fingerprints, Loaded
from oarlock.verify.settings import Settings


def line(name, shape=(4,)):
    return f'paddle.planted.{name}(Tensor({list(shape)},"float32"), )'


def cases(folder, *lines):
    path = folder / "cases.txt"
    path.write_text("\n".join(lines))
    return path


def rows(folder):
    return [json.loads(text) for text in (folder / "results.jsonl").read_text().splitlines()]


def test_a_crash_or_a_blow_up_costs_one_case(verify, tmp_path):
    wanted = {
        line("right"): "pass",
        line("segfault"): "crash",
        line("exit"): "crash",
        line("late_death"): "crash",
        line("torch_segfault"): "reference_error",
        line("blow_up"): "out_of_memory",
        line("right", [1 << 30]): "too_large",
        "paddle.abs(1 2)": "parse_error",
        'paddle.tile(Tensor([2],"float32"), list[65536,65536,], )': "too_large",
        line("right", [5]): "pass",
    }
    options = "--memory", 1, "--jobs", 2, "--no-shrink"
    result = verify(cases(tmp_path, *wanted), "--out", tmp_path, *options)
    found = {row["case"]: row for row in rows(tmp_path)}
    assert {case: row["verdict"] for case, row in found.items()} == wanted
    assert result.exit_code == 1
    assert "Segmentation fault, in the target" in found[line("segfault")]["detail"]
    assert (found["paddle.abs(1 2)"]["line"], found["paddle.abs(1 2)"]["column"]) == (8, 14)
    crashes = (tmp_path / "api_config_crash.txt").read_text().splitlines()
    assert sorted(crashes) == [line("exit"), line("late_death"), line("segfault")]


def test_a_hang_costs_one_case(verify, tmp_path):
    path = cases(tmp_path, line("hang"), line("right"))
    assert "2 cases: 1 pass, 1 timeout" in verify(path, "--timeout", 4, "--no-shrink").output


def test_a_hang_on_a_damaged_heap_is_a_crash(verify):
    output = verify("--case", line("corrupt"), "--timeout", 3, "--no-shrink").output
    assert "crash: a hang, in the target" in output


def test_memory_that_one_case_keeps_is_not_missed_by_the_next(verify, tmp_path):
    path = cases(tmp_path, line("hoard", [20]), line("hoard", [21]))
    assert "2 cases: 2 pass" in verify(path, "--memory", 1).output


def test_a_run_resumes_after_a_row_that_was_cut_short(verify, tmp_path):
    lines = [line("right", [n]) for n in (1, 2, 2, 3)]
    arguments = cases(tmp_path, *lines), "--out", tmp_path
    assert verify(*arguments).exit_code == 0
    first, second, third, _ = (tmp_path / "results.jsonl").read_text().splitlines()
    marked = first.replace('"detail": ""', '"detail": "kept"')
    (tmp_path / "results.jsonl").write_text(f"{marked}\n{second}\n{third[:30]}")
    assert "4 cases: 4 pass" in verify(*arguments).output
    assert [row["case"] for row in rows(tmp_path)] == lines
    assert rows(tmp_path)[0]["detail"] == "kept"
    refused = verify(*arguments, "--seed", 1)
    assert refused.exit_code == 2 and "seed=0, not 1" in refused.output


def test_a_baseline_of_the_first_format_lists_what_changed(verify, tmp_path):
    stored = [{"case": line(name), "verdict": "pass", "format": 1} for name in ("right", "scaled")]
    (tmp_path / "results.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in stored))
    output = verify(cases(tmp_path, line("right"), line("scaled")), "--baseline", tmp_path).output
    assert f"changed since the baseline: 1\n  pass -> mismatch: {line('scaled')}\n" in output


def test_results_of_a_later_format_are_refused(tmp_path):
    (tmp_path / "results.jsonl").write_text('{"case": "", "verdict": "pass", "format": 2}\n')
    with pytest.raises(ValueError, match="needs a later Oarlock"):
        results.read(tmp_path)


def test_a_fault_is_shrunk_and_its_script_reproduces_it(verify, tmp_path, capsys):
    verify(cases(tmp_path, line("scaled", [30, 7, 9]), line("segfault", [50])), "--out", tmp_path)
    scaled, segfault = rows(tmp_path)
    assert (scaled["shrunk"], segfault["shrunk"]) == (line("scaled", [1]), line("segfault", [3]))
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path(str(tmp_path / scaled["script"]))
    assert "mismatch: result: 1 of 1" in capsys.readouterr().out


def test_another_runs_files_move_aside_and_our_own_do_not(verify, tmp_path):
    names = "api_config_pass.txt api_config_crash.txt checkpoint.txt report.html settings.json"
    theirs = {name: f"{line('right', [n])}\n" for n, name in enumerate(names.split())}
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    first = verify(tmp_path / "api_config_crash.txt", "--out", tmp_path)
    assert f"checkpoint.txt to {tmp_path / 'earlier-1'}" in first.stderr
    assert "moved" not in verify("--case", line("right", [9]), "--out", tmp_path).output
    (earlier,) = tmp_path.glob("earlier-*")
    assert {path.name: path.read_text() for path in earlier.iterdir()} == theirs
    passed = (tmp_path / "api_config_pass.txt").read_text().splitlines()
    assert passed == [line("right", [1]), line("right", [9])]
    assert not (tmp_path / "api_config_crash.txt").exists()


def test_another_programs_results_are_not_cut(verify, tmp_path):
    (tmp_path / "results.jsonl").write_text('{"accuracy": 0.9}')
    done = verify("--case", line("right"), "--out", tmp_path)
    assert done.exit_code == 2 and "results.jsonl:1 is not a result" in done.output
    assert (tmp_path / "results.jsonl").read_text() == '{"accuracy": 0.9}'


def test_an_edited_script_is_kept(verify, tmp_path):
    verify("--case", line("scaled", [2]), "--out", tmp_path)
    (script,) = (tmp_path / "faults").iterdir()
    script.write_text("# my notes")
    verify("--case", line("scaled", [3]), "--out", tmp_path)
    assert script.read_text() == "# my notes"
    assert rows(tmp_path)[1]["script"] == f"faults/{script.stem}-2.py"


def test_lines_are_chosen_by_api_and_count(verify, tmp_path):
    path = cases(tmp_path, line("right"), line("right_write"), line("right", [2]), line("scaled"))
    assert "1 cases: 1 pass" in verify(path, "--api", r"planted\.right", "--first", 1).output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "no cases"),
        (["--case", "paddle.nn.functional.relu()", "--api", "relu"], "must match a whole name"),
        (["absent.txt"], "absent.txt"),
        (["--case", line("right"), "--device", "abacus"], "--device abacus"),
        (["--case", line("right"), "--rules", "absent.py"], "absent.py"),
        (["--case", line("right"), "--accuracy=maybe"], "True or False"),
        (["--case", line("right"), "--target", "torch", "--device", "abacus"], "--device abacus"),
        (["--paddle_cinn=True"], "--paddle_cinn is not supported: Paddle is only run"),
        (["--paddle_gpu_performance=True"], "say nothing of a kernel's speed"),
        (["--accuracy=True", "--accuracy_stable=True"], "choose one"),
        (["--gpu_ids=3-1"], "--gpu_ids is like"),
        (["--gpu_ids=0", "--num_gpus=2"], "only the GPUs 0"),
        (["--retest", "crash"], "from the folder in --out"),
        (["--api_config_file_pattern=absent*.txt"], "no file matches"),
    ],
)
def test_a_run_that_cannot_be_done_says_why(verify, arguments, words):
    result = verify(*arguments)
    assert result.exit_code == 2 and words in result.output


def test_an_error_in_a_file_of_rules_has_its_line(verify, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text('from oarlock.verify import renames\nrenames("x", {"f": "sin"}, static=["y"])')
    output = verify("--case", line("right"), "--rules", path).output
    assert "mine.py:2" in output and "no parameter 'y'" in output


def test_without_the_extra_only_verify_fails():
    program = (
        "import sys; sys.modules.update(torch=None, paddle=None, psutil=None)\n"
        "from oarlock.cli import app\n"
        "app(['info'], standalone_mode=False); app(['verify', '--case', 'x'])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "kernel cache" in done.stdout and "pip install 'oarlock[verify]'" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_retries_its_case(
    verify, planted, tmp_path, number
):
    lines = [line("right"), line("hang"), line("right", [2])]
    arguments = cases(tmp_path, *lines), "--out", tmp_path, "--no-shrink"
    program = [sys.executable, "-c", "from oarlock.cli import app; app()", "verify"]
    journal = tmp_path / "results.jsonl"
    with psutil.Popen([*program, *arguments, "--rules", planted, "--jobs", "1"]) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size):
            time.sleep(0.05)
        children = process.children(recursive=True)
        process.send_signal(number)
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    _, left = psutil.wait_procs(children, timeout=10)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in left)
    assert [row["case"] for row in rows(tmp_path)] == lines[:1]
    verify(*arguments, "--timeout", 1)
    assert [row["case"] for row in rows(tmp_path)] == lines


def test_a_run_that_tests_nothing_fails(verify, tmp_path):
    result = verify(cases(tmp_path, line("absent"), line("invalid"), line("nothing")))
    assert result.exit_code == 1 and "nothing was tested" in result.output


MINE = """from oarlock.verify import custom_op
from my_factor import FACTOR

@custom_op("mine", reference=lambda xp, x: 2 * x)
def mine(xp, x):
    return FACTOR * x
"""
CUSTOM = 'paddle._C_ops._run_custom_op("mine", Tensor([3],"float32"), )'
BUILT_IN = (
    'paddle._C_ops._run_custom_op("fused_swiglu_bwd", '
    'Tensor([2, 2],"float32"), Tensor([2, 4],"float32"), )'
)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """A file of rules, and a module that it imports."""
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_factor.py").write_text("FACTOR = 2")
    (tmp_path / "mine.py").write_text(MINE)
    with mock.patch.dict(registry.RULES):
        yield tmp_path / "mine.py"
    sys.modules.pop("my_factor", None)


def test_a_new_or_changed_rule_repeats_its_cases_and_keeps_the_old_results(verify, tmp_path, mine):
    out = tmp_path / "out"
    arguments = cases(tmp_path, CUSTOM, BUILT_IN), "--out", out, "--no-shrink"
    assert "2 cases: 1 pass, 1 no_rule" in verify(*arguments).output
    first, untouched = (out / "results.jsonl").read_bytes(), rows(out)[1]
    assert f"no_rule -> pass: {CUSTOM}" in verify(*arguments, "--rules", mine).output
    assert (out / "earlier-1" / "results.jsonl").read_bytes() == first
    assert (out / "earlier-1" / "api_config_config_convert.txt").read_text() == f"{CUSTOM}\n"
    (tmp_path / "my_factor.py").write_text("FACTOR = 2.5")
    assert "1 other verdicts" in verify("--case", BUILT_IN, "--out", out, "--rules", mine).output
    assert "1 verdicts are from before a change" in (out / "summary.md").read_text()
    assert verify(*arguments, "--rules", mine).exit_code == 1
    assert rows(out)[0] == untouched and rows(out)[1]["verdict"] == "mismatch"
    assert (out / "api_config_pass.txt").read_text() == f"{BUILT_IN}\n"
    assert f"| pass | mismatch | 1 | `{CUSTOM}` |" in (out / "summary.md").read_text()


def test_workers_import_a_module_and_a_change_to_it_repeats_the_cases(verify, tmp_path):
    kernel = tmp_path / "kernel.py"
    arguments = "--case", 'paddle.sin(Tensor([3],"float32"), )', "--out", tmp_path / "out"
    for function, code in (("sin", 0), ("cosh", 1)):
        kernel.write_text(f"import oarlock\noarlock.sin = oarlock.{function}")
        assert verify(*arguments, "--import", kernel, "--no-shrink").exit_code == code
    stored = (tmp_path / "out" / "results.jsonl").read_bytes()
    assert "--import absent_module" in verify(*arguments, "--import", "absent_module").output
    assert (tmp_path / "out" / "results.jsonl").read_bytes() == stored


def test_a_new_build_of_the_target_or_a_new_flag_changes_the_fingerprint(tmp_path, monkeypatch):
    def fingerprint():
        settings = Settings(target="some_framework", target_only=True)
        return Fingerprints(settings, Loaded()).of(line("right"))

    monkeypatch.syspath_prepend(tmp_path)
    (library := tmp_path / "some_framework" / "libs" / "libkernels.so").parent.mkdir(parents=True)
    library.write_text("old")
    seen = [fingerprint(), fingerprint()]
    library.write_text("newer")
    seen.append(fingerprint())
    monkeypatch.setenv("FLAGS_use_stride_kernel", "0")
    assert seen[0] == seen[1] and len({*seen, fingerprint()}) == 3


def test_results_of_the_last_release_open_whole_and_serve_as_a_baseline(verify, tmp_path):
    old = shutil.copytree(Path(__file__).with_name("results_of_f7f220c"), tmp_path / "old")
    stored = (old / "results.jsonl").read_bytes()
    for row, fields in zip(results.read(old), rows(old), strict=True):
        assert fields.pop("format") == 1
        assert json.loads(json.dumps({key: getattr(row, key) for key in fields})) == fields
    path = cases(tmp_path, *(row["case"] for row in rows(old)))
    for options in (["--baseline", old], ["--out", old]):
        output = verify(path, *options, "--no-shrink").output
        assert "baseline: 1\n  no_rule -> pass: paddle._C_ops.add_(" in output
    assert (old / "earlier-1" / "results.jsonl").read_bytes() == stored


def test_retest_runs_the_named_verdicts_again(verify, tmp_path):
    verify(
        cases(tmp_path, line("right"), line("right", [1 << 23])),
        "--out",
        tmp_path,
        "--memory",
        0.05,
    )
    output = verify("--retest", "skip,timeout", "--out", tmp_path, "--memory", 0.06).output
    assert "1 cases: 1 too_large" in output and "has 0.06 GiB" in rows(tmp_path)[1]["detail"]
    assert len(rows(tmp_path)) == len(rows(tmp_path / "earlier-1")) == 2
    assert "takes pass" in verify("--retest", "failed", "--out", tmp_path).output


def test_retest_reads_paddleapitests_own_lists(verify, tmp_path):
    (tmp_path / "api_config_paddle_crash.txt").write_text(line("right"))
    assert "1 cases: 1 pass" in verify("--retest", "paddle_crash", "--out", tmp_path).output
    assert (tmp_path / "earlier-1" / "api_config_paddle_crash.txt").read_text() == line("right")


def test_an_edited_summary_is_kept(verify, tmp_path):
    verify("--case", line("right"), "--out", tmp_path)
    edited = "Fixes the kernel.\n" + (tmp_path / "summary.md").read_text()
    (tmp_path / "summary.md").write_text(edited)
    verify("--case", line("right"), "--out", tmp_path)
    assert (tmp_path / "earlier-1" / "summary.md").read_text() == edited


def test_paddleapitests_switches_become_settings(verify, tmp_path):
    path = cases(tmp_path, line("unsteady"), line("right"))
    flags = "--accuracy_stable=True --exit_on_error=1 --test_cpu=True --num_gpus=-1 --atol=0.1"
    options = *flags.split(), "--paddle_cinn=False", "--target", "oarlock", "--no-shrink"
    assert "1 cases: 1 unstable" in verify(path, f"--log_dir={tmp_path}", *options).output
    assert (tmp_path / "api_config_paddle_bitwise.txt").read_text() == f"{line('unsteady')}\n"


@pytest.mark.parametrize(
    ("given", "slots"),
    [
        ({"gpu_ids": "0-2,5", "num_gpus": 2, "num_workers_per_gpu": 2}, "0 1 0 1"),
        ({"gpu_ids": "-1"}, "3 4"),
        ({"num_gpus": 1, "num_workers_per_gpu": -1}, "3"),
        ({"accuracy": "True"}, ""),
    ],
)
def test_workers_are_dealt_to_gpus(given, slots, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4")
    flags = paddle_flags.Flags(SimpleNamespace(meta={paddle_flags.__name__: given}))
    assert flags.slots() == slots.split()


def test_a_worker_sees_its_gpu_alone_from_its_start(tmp_path):
    (probe := tmp_path / "probe.py").write_text(
        "import os\nraise ValueError('GPU ' + os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    settings = Settings(device="cuda", imports=(str(probe),))
    with (
        workers.Pool(settings, 1, ["5"], 1 << 30, 60) as pool,
        pytest.raises(ValueError, match="GPU 5"),
    ):
        pool.check()


def test_a_reference_that_dies_only_after_the_target_is_the_targets_crash(verify):
    result = verify("--case", line("damaged_reference"), "--no-shrink")
    assert "1 crash" in result.output and "survives without the target" in result.output


def test_a_crash_that_does_not_recur_fails_the_run(verify, tmp_path):
    result = verify(cases(tmp_path, line("damage"), line("fragile")), "--out", tmp_path)
    assert "2 pass" in result.output and "did not recur" in result.output and result.exit_code == 1
    assert "1 crashes did not recur" in (tmp_path / "summary.md").read_text()


def test_a_retest_that_is_stopped_loses_no_case(verify, tmp_path):
    options = "--out", tmp_path, "--no-shrink"
    verify(cases(tmp_path, *(line("scaled", [n]) for n in (2, 3, 4))), *options)
    assert "1 cases" in verify("--retest", "faults", "--fail-fast", *options).output
    assert "2 cases that it was to repeat" in (tmp_path / "summary.md").read_text()
    assert "3 cases: 3 mismatch" in verify("--retest", "faults", *options).output
    assert len(rows(tmp_path)) == 3 and not (tmp_path / results.UNFINISHED).exists()


def test_a_retest_needs_the_modules_of_the_first_run(verify, tmp_path):
    verify("--case", line("scaled"), "--out", tmp_path, "--import", "json", "--no-shrink")
    result = verify("--retest", "faults", "--out", tmp_path)
    assert result.exit_code == 2 and "had --import json" in result.output


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's libraries")
@pytest.mark.parametrize("option", ["--import", "--rules"])
def test_a_rebuilt_library_repeats_the_cases_wherever_it_is(verify, tmp_path, option):
    (library := tmp_path / "build" / "libkernel.so").parent.mkdir()
    built = Path(_multiarray_tests.__file__).read_bytes()
    (tmp_path / "kernel.py").write_text(f"import ctypes\nctypes.CDLL({str(library)!r})")
    arguments = "--case", line("right"), "--out", tmp_path / "out", option, tmp_path / "kernel.py"
    for content, is_repeated in ((built, False), (built, False), (built + b"\0", True)):
        library.unlink(missing_ok=True)
        library.write_bytes(content)
        assert ("since the baseline" in verify(*arguments).output) == is_repeated


def test_a_rule_that_another_module_registers_is_repeated_when_it_changes(verify, tmp_path, mine):
    (tmp_path / "my_factor.py").write_text(
        "from oarlock.verify import custom_op\n"
        "def add(function): custom_op('mine', reference=lambda xp, x: 2 * x)(function)"
    )
    for factor, code in ((2, 0), (3, 1)):
        mine.write_text(f"import my_factor\nmy_factor.add(lambda xp, x: {factor} * x)")
        arguments = "--case", CUSTOM, "--out", tmp_path / "out", "--rules", mine, "--no-shrink"
        assert verify(*arguments).exit_code == code
