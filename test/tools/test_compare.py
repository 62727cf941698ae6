import json
import subprocess
import sys

import pytest
from result_files import run, text_of, write

from nibbletools.compare import race
from nibbletools.compare.cli import main
from nibbletools.errors import InputError

FAILED = {"error_occurred": True, "error_message": "wrong result"}


@pytest.fixture
def gate(tmp_path, capsys):
    """Compares two lists of runs; gives the status, and the output with single spaces."""

    def call(before, after, *flags, **after_context):
        files = write(tmp_path / "a.json", before), write(tmp_path / "b.json", after, **after_context)
        status = main([*flags, *map(str, files)])
        return status, "\n".join(" ".join(line.split()) for line in capsys.readouterr().out.splitlines())

    return call


def repeated(*times):
    return [run("a", ns) for ns in times]


@pytest.mark.parametrize(
    ("before", "after", "flags", "status"),
    [
        ([run("a")], [run("a", 1050)], [], 0),
        ([run("a")], [run("a", 1051)], [], 1),
        ([run("a")], [run("a", 500)], [], 0),
        ([run("a")], [run("a", 1030)], ["--threshold=2%"], 1),
        ([run("a")], [run("a", 1100)], ["--threshold", "12"], 0),
        ([run("a", noise=0.2)], [run("a", 1100, noise=0.01)], [], 0),
        ([run("a", noise=0.01)], [run("a", 1100, noise=0.2)], [], 0),
        ([run("a", noise=0.2)], [run("a", 1300, noise=0.2)], [], 1),
        ([run("a")], [run("a", 1.01, time_unit="us")], [], 0),
        ([run("a")], [run("a", 1.2, time_unit="us")], [], 1),
        ([run("a")], repeated(1200, 1201, 1202), [], 1),
        (repeated(700, 1000, 1300), repeated(800, 1100, 1400), [], 0),
        (repeated(*range(1000, 1009)), repeated(*range(1010, 1019)), [], 0),  # significant, but small
        (repeated(1000, 1000, 1000, 1000, 1200), repeated(900, 1100, 1100, 1100, 1100), [], 0),  # not significant
        (repeated(*range(1000, 1009)), repeated(*range(1100, 1109)), [], 1),
        ([run("a", error=0.1)], [run("a", error=0.24)], [], 0),
        ([run("a", error=0.3)], [run("a", error=0.6)], [], 0),
        ([run("a", error=0)], [run("a", 500, error=0.26)], [], 1),
        ([run("a", sqnr_db=20)], [run("a", sqnr_db=19)], [], 0),
        ([run("a", sqnr_db=20)], [run("a", sqnr_db=18.9)], [], 1),
        ([run("a")], [run("a", 0, **FAILED)], [], 1),
        ([run("a")], [run("a", 0, skipped=True)], [], 1),
        ([run("a")], [run("a"), run("b", 0, **FAILED)], [], 1),
        ([run("a", 0, **FAILED)], [run("a", 0, **FAILED)], [], 0),
        ([run("a", 0, **FAILED)], [run("a")], [], 0),
        ([run("a"), run("b")], [run("a")], [], 1),
        ([run("a")], [run("a"), run("b")], [], 0),
        ([run("a", 0)], [run("a")], [], 0),
    ],
)
def test_the_status_follows_the_rules(gate, before, after, flags, status):
    assert gate(before, after, *flags)[0] == status


def test_changes_come_worst_first_and_means_cover_only_shared_rows(gate):
    before = [run("f/a"), run("f/b"), run("f/gone", 1e9), run("g/c"), run("g/broken")]
    after = [run("g/c", 4000), run("f/b", 2000), run("f/a", 125), run("f/new", 1), run("g/broken", 0, **FAILED)]
    lines = gate(before, after)[1].splitlines()
    assert lines[1:4] == ["FAIL now fails: wrong result g/broken", "FAIL gone f/gone", "new f/new"]
    assert [line.split()[0] for line in lines[6:9]] == ["+300.0%", "+100.0%", "-87.5%"]
    assert lines[11:] == ["-50.0% 2 f", "+300.0% 1 g", "", "FAILED: 4 worse, 1 faster, 3 compared"]


def test_every_row_of_a_long_file_is_paired(gate):
    runs = [run(f"row/{number}", 1000 + number) for number in range(100)]
    assert gate(runs, runs[::-1])[1].endswith("Passed: 0 worse, 0 faster, 100 compared")


def test_markdown_keeps_names_as_text(gate):
    output = gate([run("<b>|`x")], [run("<b>|`x", 2000)], "--markdown")[1]
    assert "| +100.0% | 1 us | 2 us | 0.0% | - | FAIL slower | `<b>\\|'x` |" in output


@pytest.mark.parametrize("context", [{"device_name": "Another GPU"}, {"threads": "2"}])
def test_different_machines_need_a_flag(gate, context):
    with pytest.raises(InputError, match="--allow-different-machines"):
        gate([run("a")], [run("a")], **context)
    assert gate([run("a")], [run("a")], "--allow-different-machines", **context)[0] == 0


def test_the_noise_of_two_runs_is_their_whole_difference(tmp_path):
    before = str(write(tmp_path / "a.json", [run("a", 900), run("a", 1100)]))
    for ns, status in ((1150, 0), (1250, 1)):
        assert main([before, str(write(tmp_path / "b.json", [run("a", ns)] * 2))]) == status


def test_files_with_no_shared_row_are_bad_input(gate):
    with pytest.raises(InputError, match="share no row"):
        gate([run("a")], [run("b")])


@pytest.mark.parametrize("value", ["0.05", "-1%", "nan", ""])
def test_an_unclear_threshold_is_refused(gate, value):
    with pytest.raises(SystemExit, match="2"):
        gate([run("a")], [run("a")], f"--threshold={value}")


def test_another_projects_results_compare(tmp_path):
    for name, time in (("a.json", 10), ("b.json", 12)):
        runs = [{"name": "BM_Sort/8", "iterations": 5, "real_time": time, "cpu_time": time, "time_unit": "ms"}]
        (tmp_path / name).write_text(json.dumps({"context": {"num_cpus": 8}, "benchmarks": runs}))
    assert main([str(tmp_path / "a.json"), str(tmp_path / "b.json")]) == 1


def test_the_script_names_a_bad_file_without_a_traceback(tmp_path):
    write(tmp_path / "a.json", [run("a")])
    (tmp_path / "cut.json").write_text(text_of([run("a")])[:50])
    (tmp_path / "json.py").write_text("raise SystemExit('the current folder is on the module path')")
    command = [race.ROOT / "scripts/compare", "a.json", "cut.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("compare: error: cut.json: the file is truncated")


def test_a_name_that_the_locale_cannot_encode_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    file = write(tmp_path / "a.json", [run("caf\xe9")])
    assert b"caf\\xe9" in subprocess.run([race.ROOT / "scripts/compare", file, file], capture_output=True).stdout


def fake_bundle(folder, ns):
    """A program that takes `ns`, and 100 ns more for each run that came before it."""
    program = folder / "scripts/bench"
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f"""#!{sys.executable}
import json, pathlib, sys
if sys.argv[1] == "--version":
    sys.exit(0)
if sys.argv[1:3] != ["--model", "Llama7B"]:
    sys.exit(2)
earlier = len(list(pathlib.Path("results").rglob("*.json")))
runs = [dict(name="a", real_time={ns} + 100 * earlier, time_unit="ns")]
pathlib.Path(sys.argv[3].partition("=")[2]).write_text(json.dumps(dict(benchmarks=runs)))
""")
    program.chmod(0o755)
    return str(folder)


@pytest.mark.parametrize(("ns", "status", "change"), [(1000, 0, "+0.0%"), (2150, 1, "+100.0%")])
def test_alternating_two_bundles_cancels_drift(tmp_path, monkeypatch, capsys, ns, status, change):
    monkeypatch.chdir(tmp_path)
    bundles = fake_bundle(tmp_path / "A", 1000), fake_bundle(tmp_path / "B", ns)
    assert main(["--binaries", *bundles, "--model", "Llama7B"]) == status
    assert capsys.readouterr().out.splitlines()[1].startswith(change)
    with pytest.raises(InputError, match="ended with status 2"):
        main(["--binaries", *bundles, "--model=Absent"])


def test_a_revision_is_checked_out_apart_from_the_working_tree(tmp_path):
    def commit(ns):
        fake_bundle(tmp_path, ns)
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "scripts"], [*identity, "commit", "-m", str(ns)]):
            subprocess.run(["git", "-C", tmp_path, *arguments], check=True, capture_output=True)

    commit(1111)
    commit(2222)
    assert "1111" in race.program_at(race.check_out("HEAD~1", tmp_path)).read_text()
    commit(3333)
    fake_bundle(tmp_path, 4444)
    assert "3333" in race.program_at(race.check_out("HEAD", tmp_path)).read_text()
    assert "4444" in race.program_at(tmp_path).read_text()
    with pytest.raises(InputError, match="'absent' is not a commit"):
        race.check_out("absent", tmp_path)


@pytest.mark.parametrize("flags", [[], ["--markdown"]])
def test_rows_in_doubt_are_counted_and_pass(gate, flags):
    clean = [run("a"), run("b", label="not throttled")]
    assert "doubt" not in gate(clean, clean, *flags)[1]
    flagged = [run("a", label="nk"), run("a", label="nk; throttled; another process on the GPU"), run("b")]
    status, text = gate(flagged, clean, *flags, build_type="debug")
    assert status == 0
    assert "Rows in doubt before (another process on the GPU: 1; throttled: 1)" in text
    assert "Rows in doubt after (debug build: 2)" in text
