import csv
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import _nibblebench
import pytest
import torch
from racing_support import needs_gpu, on_each_device, race_variant

import nibblebench as nb
from nibblebench import results
from nibblebench.program import ROOT
from nibblebench.racing.__main__ import load

EXAMPLE = ROOT / "examples/triton_w4a16/triton_w4a16.py"
QUICK = ["--benchmark_min_time=2x", "--tuning-file=none", "--cache=hot"]
PLUGIN = """
import torch
import nibblebench as nb

print("loading")

@nb.variant("w4a16", name="mine", supports=lambda problem: "too many tokens" if problem.m > 4 else None)
@nb.variant("linear", name="mine")
def mine(problem, weights):
    return weights.dequantize().to(problem.dtype), lambda x, w: (x.float() @ w.float().T).to(x.dtype)

@nb.variant("dense")
def wrong(problem, w):
    return (w,), lambda x, w: x @ w.T * 1.1

@nb.variant("dense")
def broken(problem, w):
    return (w,), lambda x, w: 1 / 0

@nb.variant("unpack", name="mine")
def unpack(problem, _):
    return (), lambda packed: torch.cat([packed >> s & (1 << problem.bits) - 1 for s in range(0, 8, problem.bits)])
"""


def run(folder, *flags, command=(sys.executable, "-m", "nibblebench"), **environment):
    (folder / "mine.py").write_text(PLUGIN)
    flags = [*QUICK, "--benchmark_out=out.json", *flags]
    return subprocess.run([*command, *flags], cwd=folder, text=True, capture_output=True, env=os.environ | environment)


@on_each_device
def test_a_plugins_rows_join_the_familys(device, tmp_path):
    flags = ["--shape=2x256x64", "--tokens=8", "--benchmark_filter=-rmsnorm", "--benchmark_format=json"]
    done = run(tmp_path, "--plugin=mine.py", f"--device={device}", *flags)
    assert done.returncode == 1, done.stderr
    rows = results.load(tmp_path / "out.json").rows
    assert [entry["name"] for entry in json.loads(done.stdout)["benchmarks"]] == list(rows)
    tail = "m:2/k:256/n:64/dtype:f16{}/cache:hot/manual_time"
    mine, ours = (rows[f"w4a16/{device}/{name}/{tail.format('/group:128')}"] for name in ("mine", "auto"))
    assert mine.counter("error") <= 1 and "tolerance" not in mine.label
    assert mine.counter("bytes_per_second") * mine.seconds == pytest.approx(
        ours.counter("bytes_per_second") * ours.seconds
    )
    assert "times the tolerance" in rows[f"dense/{device}/wrong/{tail.format('')}"].failure
    assert (
        rows[f"dense/{device}/broken/{tail.format('')}"].failure == "ZeroDivisionError: division by zero (mine.py:18)"
    )
    for text in ("too many tokens", "w4a16/mine group:128", "unpack: mine beside auto"):
        assert text in done.stderr


def test_a_plugin_joins_a_sweep_of_recipes_and_the_peers_are_plugins(tmp_path):
    flags = ["--recipe=int4wo-32", "--shape=2x256x64", "--output-dir=.", "--device=cpu", "--benchmark_filter=-compile"]
    done = run(tmp_path, "--plugin", "mine.py", f"--plugin={ROOT}/python/nibblebench/peers/pytorch.py", *flags)
    assert done.returncode == 0, done.stderr
    table = {line["quantization"]: line for line in csv.DictReader((tmp_path / "results.csv").read_text().splitlines())}
    assert table["mine-int4wo-32"]["weight_bytes"] == str(2 * 256 * 64)
    assert float(table["mine-int4wo-32"]["sqnr_db"]) == pytest.approx(float(table["int4wo-32"]["sqnr_db"]), abs=0.5)
    assert (table["mine-baseline"]["status"], table["torch-baseline"]["status"]) == ("ok", "unsupported")
    labels = {row.variant: row.label for row in results.load(tmp_path / "out.json").timed_rows}
    assert "any-order tolerance" in labels["torch-int4wo-32"] and "any-order" not in labels["mine-int4wo-32"]


@pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")
@on_each_device
def test_the_triton_example_meets_the_familys_tolerance(device, tmp_path):
    flags = [f"--plugin={EXAMPLE}", "--shape=3x256x32", "--benchmark_filter=/triton/", f"--device={device}"]
    done = run(tmp_path, *flags, TRITON_INTERPRET=str(int(device == "cpu")))
    assert done.returncode == 0, done.stderr
    assert len(results.load(tmp_path / "out.json").timed_rows) == 1


@needs_gpu
def test_a_variant_that_cannot_be_captured_names_the_flag(tmp_path):
    (tmp_path / "waits.py").write_text(
        "import nibblebench as nb\n"
        "@nb.variant('dense', tolerance='any-order')\n"
        "def waits(problem, w): return w, lambda x, w: x.cpu().cuda() @ w.T\n"
    )
    flags = ["--plugin=waits.py", "--shape=2x256x64", "--benchmark_filter=waits"]
    assert "--launch=eager" in run(tmp_path, *flags).stderr
    assert run(tmp_path, *flags, "--launch=eager").returncode == 0


def test_the_plain_program_says_how_to_run_a_plugin(tmp_path):
    done = run(tmp_path, "--plugin=mine.py", command=[Path(_nibblebench.__file__).parents[1] / "bin/nibblebench"])
    assert done.returncode == 2 and "scripts/bench" in done.stderr


def test_a_file_that_cannot_be_loaded_is_bad_input(tmp_path):
    done = run(tmp_path, "--plugin=missing.py")
    assert done.returncode == 2 and "--plugin cannot be 'missing.py'" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "declares no variant"),
        ("nb.variant('w4a8')", "family cannot be 'w4a8'"),
        ("nb.variant('dense', tolerance='wide')", "any-order"),
        ("nb.variant('dense', name='a/b')(print)", "cannot be named"),
        ("nb.variant('w4a16', name='auto')(print)", "ours"),
        ("nb.variant('moe', name='twin')(print), nb.variant('moe', name='twin')(len)", "two variants"),
    ],
)
def test_a_bad_declaration_is_named(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "bad.py").write_text(f"import nibblebench as nb\n{text}\n")
    with pytest.raises(ValueError, match=cause):
        load(bytes(tmp_path / "bad.py"))


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda problem, w: print, "must return"),
        (lambda problem, w: ((), lambda x: x @ w.T), "would not be cold"),
        (lambda problem, w: (w, lambda x, w: (x @ w.T).double()), r"gave torch.float64 \[2, 8\], but must"),
    ],
)
def test_a_bad_prepare_is_named(prepare, cause):
    with pytest.raises((TypeError, ValueError, nb.WrongResult), match=cause):
        race_variant(nb.variant("dense", name="bad")(prepare), "dense", m=2, k=16, n=8, dtype="f32")


@on_each_device
def test_only_a_declared_order_of_rounding_widens_the_tolerance(device):
    def prepare(problem, weights):
        assert torch.equal(weights.codes[:, 1::2], weights.packed >> 4)
        return weights.dequantize(), lambda x, w: (x.float() @ w.T).to(x.dtype)

    def timing(**options):
        declared = nb.variant("w4a16", name="unrounded", **options)(prepare)
        return race_variant(declared, "w4a16", device=device, m=4, k=256, n=128, dtype="bf16", group=64)

    with pytest.raises(nb.WrongResult):
        timing()
    assert "any-order tolerance" not in timing(rounds_weights=False)["notes"]
    assert "any-order tolerance" in timing(tolerance="any-order")["notes"]


@on_each_device
def test_a_fused_norm_meets_the_familys_own_check(device):
    @nb.variant("rmsnorm_quant")
    def exact(problem, gain):
        def launch(x, residual, gain, *, out):
            v = x.float() + residual.float()
            residual.copy_(v)
            y = ((v * (v.square().mean(-1, keepdim=True) + problem.eps).rsqrt()).to(x.dtype) * gain).float()
            q, scale = out
            scale.copy_(y.abs().amax(-1, keepdim=True).double() / 127)
            q.copy_((y * (1 / scale)).round())

        return gain, launch

    pairs = {"tokens": 3, "hidden": 96, "dtype": "bf16", "residual": 1, "quant": "int8"}
    assert race_variant(exact, "rmsnorm_quant", device=device, **pairs)["error"] <= 1


def test_a_routed_variant_is_checked_on_each_copys_own_routing():
    def timing(stale):
        def launch(x, ids, shares, gate, up, down):
            routings.append(ids.clone())
            ids = routings[0] if stale else ids
            outputs = [(torch.nn.functional.silu(x @ gate[e].T) * (x @ up[e].T)) @ down[e].T for e in ids[0].tolist()]
            return shares @ torch.cat(outputs)

        def prepare(problem, experts):
            return [torch.stack([matrix.dequantize() for matrix in own]) for own in zip(*experts, strict=True)], launch

        routings = []
        pairs = {"m": 1, "hidden": 256, "inner": 256, "experts": 8, "top_k": 8, "dtype": "f32", "recipe": "baseline"}
        return race_variant(nb.variant("moe")(prepare), "moe", cache="cold", **pairs)

    assert timing(stale=False)["error"] <= 1
    with pytest.raises(nb.WrongResult, match="after timing"):
        timing(stale=True)
