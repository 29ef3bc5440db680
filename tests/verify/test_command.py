import json
import runpy
import signal
import subprocess
import sys
import time

import psutil
import pytest

from oarlock.verify import results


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
    assert (found["paddle.abs(1 2)"]["line"], found["paddle.abs(1 2)"]["column"]) == (7, 14)
    crashes = (tmp_path / "api_config_crash.txt").read_text().splitlines()
    assert sorted(crashes) == [line("exit"), line("segfault")]


def test_a_hang_costs_one_case(verify, tmp_path):
    path = cases(tmp_path, line("hang"), line("right"))
    assert "2 cases: 1 pass, 1 timeout" in verify(path, "--timeout", 4, "--no-shrink").output


def test_memory_that_one_case_keeps_is_not_missed_by_the_next(verify, tmp_path):
    path = cases(tmp_path, line("hoard"), line("hoard", [2]))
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
        (["absent.txt"], "absent.txt"),
        (["--case", line("right"), "--device", "abacus"], "--device abacus"),
        (["--case", line("right"), "--rules", "absent.py"], "absent.py"),
        (["--case", line("right"), "--accuracy=maybe"], "True or False"),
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
