import importlib.metadata
import importlib.util
import json
import os
import re
import sys

import pytest
from result_files import run, write

from nibblebench import results
from nibblebench.errors import InputError
from nibblebench.peers import __main__ as command
from nibblebench.peers import output
from nibblebench.peers.plan import PEERS, Failure, complete, fastest, share_out, tasks_for
from nibblebench.racing.runs import Timing

needs_triton = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")

TAIL = "cache:cold/manual_time"
W4A16 = f"w4a16/cuda/auto/model:Llama7B/m:1/k:4096/n:4096/dtype:f16/group:128/{TAIL}"
INT8 = f"linear/cuda/int8dq/sparsity:none/layer:linear/m:1/k:64/n:64/dtype:bf16/{TAIL}"
MOE = (
    "moe/cuda/auto/model:M/m:5/hidden:128/inner:128/experts:6/top_k:2/dtype:bf16/recipe:baseline/routing:skewed/"
    f"activation:gpt_oss/limit:1.5/bias:1/{TAIL}"
)
CPU_ROWS = [
    f"unpack/cpu/auto/bits:2/rows:5/cols:33/{TAIL}",
    f"dense/cpu/auto/m:3/k:128/n:64/dtype:f16/{TAIL}",
    f"w4a16/cpu/auto/m:3/k:256/n:64/dtype:bf16/group:64/{TAIL}",
    f"linear/cpu/int8dq/sparsity:none/layer:linear/m:3/k:128/n:64/dtype:bf16/{TAIL}",
    f"rmsnorm_quant/cpu/auto/tokens:3/hidden:96/dtype:bf16/residual:1/quant:fp8/{TAIL}",
    f"rmsnorm_quant/cpu/auto/tokens:3/hidden:96/dtype:f32/residual:0/quant:int8/{TAIL}",
]


def tasks_of(tmp_path, runs, pattern=""):
    return tasks_for(results.load(write(tmp_path / "ours.json", runs)), PEERS, re.compile(pattern))


def run_command(monkeypatch, *flags):
    monkeypatch.setattr(sys, "argv", ["peers", *flags])
    return command.main()


def test_peers_take_our_plain_rows_under_their_own_names(tmp_path):
    others = [
        W4A16.replace("/auto/", "/marlin/"),
        W4A16.replace("cache:cold", "cache:hot"),
        W4A16.replace("cache:", "launch:overlap/cache:"),
        INT8.replace("sparsity:none", "sparsity:semi-sparse"),
    ]
    failed = run(W4A16.replace("m:1", "m:2"), error_occurred=True)
    names = [task.name for task in tasks_of(tmp_path, [*map(run, [W4A16, INT8, *others]), failed])]
    assert sorted(names) == sorted(
        [W4A16.replace("auto", peer) for peer in ("torch", "humming", "humming-symmetric", "gemlite")]
        + [INT8.replace("int8dq", f"{peer}-int8dq") for peer in ("torch", "torch-compile")]
    )
    assert [task.peer.name for task in tasks_of(tmp_path, [run(W4A16)], "/gemlite/")] == ["gemlite"]


def test_a_moe_row_goes_to_the_peer_of_its_recipe_in_its_faster_layout(tmp_path):
    mxfp4 = MOE.replace("baseline", "mxfp4wo")
    others = [mxfp4.replace("cache:", "weights:mxfp4/cache:"), mxfp4.replace("skewed", "given")]
    grouped_mm, indexed, contiguous = tasks_of(tmp_path, list(map(run, [MOE, mxfp4, *others])))
    assert grouped_mm.name == MOE.replace("auto", "torch")
    assert indexed.name == contiguous.name == mxfp4.replace("auto", "humming")
    slow, quick = Timing(3e-6, None, 0.1), Timing(2e-6, None, 0.1, notes=("rotation capped",))
    [(_, best)] = fastest([(indexed, slow), (contiguous, quick)])
    assert (best.seconds, *best.notes) == (2e-6, "indexed 3.00 us, grouped_contiguous 2.00 us", "rotation capped")
    [(_, best)] = fastest([(indexed, Failure("wrong")), (contiguous, slow)])
    assert (best.seconds, *best.notes) == (3e-6, "indexed failed, grouped_contiguous 3.00 us")


def test_an_interrupted_race_keeps_no_row_whose_other_layout_is_untimed(tmp_path):
    tasks = tasks_of(tmp_path, list(map(run, [MOE, MOE.replace("baseline", "mxfp4wo")])))
    outcomes = [(task, Timing(3e-6, None, 0.1)) for task in tasks]
    assert complete(outcomes[:2], tasks) == outcomes[:1]
    assert complete(outcomes, tasks) == outcomes


@pytest.mark.parametrize("workers", [1, 7, 500])
def test_shares_hold_every_task_once_and_one_peer_each(tmp_path, workers):
    tasks = tasks_of(tmp_path, [run(W4A16.replace("m:1", f"m:{m}")) for m in range(40)])
    shares = share_out(tasks, workers)
    assert sorted(task.name for share in shares for task in share) == sorted(task.name for task in tasks)
    assert all(len({task.peer for task in share}) == 1 and len(share) <= 32 for share in shares)
    assert len(shares) <= max(workers, 8)


def test_a_peers_row_loads_with_our_work_and_its_own_time(tmp_path):
    ours = run(W4A16, 1000.0, bytes_per_second=8e12, roofline=0.8, layer_count=32)
    torch, humming, symmetric, gemlite = tasks_of(tmp_path, [ours])
    outcomes = [
        (torch, Failure("bf16 only", unsupported=True)),
        (humming, Timing(2e-6, 0, 0.25, 50)),
        (symmetric, Timing(5e-7, 0, 0.25, 50)),
        (gemlite, Failure("wrong result")),
    ]
    command.write(tmp_path / "peers.json", {}, [task for task, _ in outcomes], outcomes)
    rows = results.load(tmp_path / "peers.json").rows
    assert torch.name not in rows
    assert rows[gemlite.name].failure == "wrong result"
    row = rows[humming.name]
    counters = [row.counter(name) for name in ("bytes_per_second", "roofline", "layer_count", "error")]
    assert [row.seconds, *counters] == pytest.approx([2e-6, 4e12, 0.4, 32, 0.25])
    assert " ".join(output.tables(outcomes, [W4A16]).split()).endswith("1.00 - 2.00 (2.00x) 0.50 (0.50x) failed")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--tokens=1", "not a flag"),
        ("--filter=(", "regular expression"),
        ("--jobs=0", "at least 1"),
        ("--out=a.json", "overwrite"),
    ],
)
def test_bad_flags_are_named(monkeypatch, flag, cause):
    with pytest.raises(InputError, match=cause):
        run_command(monkeypatch, "--beside=a.json", flag)


def test_the_output_does_not_replace_what_may_be_an_input(tmp_path, monkeypatch):
    config = tmp_path / "config.json"
    config.write_text("{}")
    with pytest.raises(InputError, match="may be an input"):
        run_command(monkeypatch, f"--model={tmp_path}", f"--out={config}")
    assert config.read_text() == "{}"


def test_pytorch_runs_every_family_on_the_cpu(tmp_path, monkeypatch):
    ours = write(tmp_path / "ours.json", [run(name) for name in CPU_ROWS])
    out = tmp_path / "peers.json"
    assert run_command(monkeypatch, f"--beside={ours}", "--peer=torch", f"--out={out}") == 0
    assert len(results.load(out).timed_rows) == len(CPU_ROWS)
    assert "torch_version" in json.loads(out.read_text())["context"]


@pytest.mark.parametrize("name", CPU_ROWS)
@pytest.mark.parametrize("right_launches", [0, 1])
def test_one_wrong_element_fails_a_peer_before_or_after_timing(name, right_launches):
    from itertools import count

    from racing_support import race_variant

    import nibblebench as nb
    from nibblebench.peers import pytorch

    row, launches = results.Row(name), count()

    @nb.variant(row.family, tolerance="any-order")
    def spoiled(problem, weights):
        tensors, honest = pytorch.eager(problem, weights)

        def launch(*operands):
            result = honest(*operands)
            if next(launches) >= right_launches:
                first = result[0] if isinstance(result, tuple) else result
                first[-1, -1] = 100 if first[-1, -1].float() < 50 else 0
            return result

        return tensors, launch

    with pytest.raises(nb.WrongResult) as raised:
        race_variant(spoiled, row.family, row.variant, **row.params | {"cache": "hot"})
    assert ("after timing" in str(raised.value)) == (right_launches > 0)


@pytest.mark.parametrize("recipe", ["int4wo-32", "int4wo-128-symm", "mxfp4wo", "nvfp4wo", "float8dq-block"])
def test_the_form_that_peers_take_stands_for_the_familys_weights(recipe):
    import torch
    from racing_support import race_variant

    import nibblebench as nb
    from nibblebench.peers.routed import Layer

    e2m1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])

    @nb.variant("moe")
    def prepare(problem, experts):
        fused = Layer(problem, experts).matrix(1, 0)
        is_fp4 = fused.codes.dtype == torch.uint8 and fused.zeros is None
        numbers = torch.cat([e2m1, -e2m1])[fused.codes.int()] if is_fp4 else fused.codes.float()
        rows, groups = fused.scales.shape
        blocks = numbers.view(rows, 256 // rows, groups, -1)
        blocks = blocks - (0 if fused.zeros is None else fused.zeros.float()[:, None, :, None])
        values = (blocks * fused.scales.float()[:, None, :, None] * fused.global_scale).view(256, 256)
        wanted = torch.cat([experts[1].gate.dequantize(), experts[1].up.dequantize()])
        assert (values - wanted).norm() <= 2**-7 * wanted.norm()
        assert fused.words().shape == (256, 64 if recipe == "float8dq-block" else 32)
        raise StopIteration

    with pytest.raises(StopIteration):
        race_variant(prepare, "moe", m=1, hidden=256, inner=128, experts=2, top_k=1, dtype="bf16", recipe=recipe)


@pytest.fixture
def interpreted():
    import numpy as np

    if np.lib.NumpyVersion(np.__version__) >= "2.4.0" and importlib.metadata.version("triton") < "3.7":
        pytest.skip("this Triton's interpreter needs an older NumPy")
    if "TRITON_INTERPRET" not in os.environ:
        pytest.skip("beside a GPU, Triton compiles its kernels")


@needs_triton
@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(("m", "tile"), [(1, 1), (1, 8), (70, 24), (1100, 1), (1100, 176)])
def test_the_sort_lists_every_slot_under_its_expert(m, tile):
    import torch

    from nibblebench.peers import routing_kernels

    experts = 32
    ids = torch.rand(m, experts - 3, generator=torch.Generator().manual_seed(1)).topk(2).indices.int() + 3
    order = routing_kernels.sort(ids, experts, tile)
    assert order.offsets[0] == 0
    for expert in range(experts):
        own = torch.where(ids.flatten() == expert)[0].tolist()
        start, end = order.offsets[expert : expert + 2].tolist()
        assert order.slots[start:end].tolist() == own + [2 * m] * (-len(own) % tile)
        assert order.places.flatten()[own].tolist() == list(range(start, start + len(own)))
        assert order.tokens[start : start + len(own)].tolist() == [slot // 2 for slot in own]
        assert tile == 1 or (order.tile_experts[start // tile : end // tile] == expert).all()


@needs_triton
@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("factor", [1, 1.2])
def test_pytorchs_routed_layer_is_right_and_can_fail(factor):
    from contextlib import nullcontext

    from racing_support import race_variant

    import nibblebench as nb
    from nibblebench.peers import routed_layers

    @nb.variant("moe")
    def scaled(problem, experts):
        tensors, launch = routed_layers.grouped_mm(problem, experts)
        return tensors, lambda *operands: launch(*operands) * factor

    with nullcontext() if factor == 1 else pytest.raises(nb.WrongResult):
        assert race_variant(scaled, "moe", **results.Row(MOE).params | {"cache": "hot"})["error"] <= 1


def test_a_peer_that_kills_its_process_fails_alone(tmp_path, monkeypatch):
    from dataclasses import replace

    from nibblebench.peers.workers import run_tasks

    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, types\n"
        "crash = sys.modules['nibblebench.peers.crash'] = types.ModuleType('crash')\n"
        "crash.__getattr__ = lambda name: os._exit(1) if name == 'now' else getattr(object, name)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    tasks = tasks_of(tmp_path, list(map(run, CPU_ROWS[:3])), "/torch/")
    tasks[1] = replace(tasks[1], builder="crash.now")
    outcomes = {task.name: outcome for task, outcome in run_tasks(tasks, 1, 1)}
    assert [type(outcomes[task.name]) for task in tasks] == [Timing, Failure, Timing]
    assert "died" in outcomes[tasks[1].name].reason


@pytest.mark.parametrize("recipe", ["int8dq", "float8dq-row", "float8dq-tensor"])
def test_a_peer_may_break_ties_but_not_skip_quantizing(recipe):
    import torch
    from racing_support import race_variant

    import nibblebench as nb
    from nibblebench.peers import pytorch

    def race(quantizes):
        @nb.variant("linear", tolerance="any-order")
        def peer(problem, matrix):
            def launch(x, w):
                kind = torch.int8 if recipe == "int8dq" else torch.float8_e4m3fn
                codes, scale = pytorch._quantize(x, kind, per_row=recipe != "float8dq-tensor")
                return ((codes.float() * scale if quantizes else x.float()) @ w.T).to(x.dtype)

            return (matrix.dequantize(),), launch

        pairs = {
            "sparsity": "none",
            "layer": "linear",
            "m": "24",
            "k": "256",
            "n": "64",
            "dtype": "f16",
            "cache": "hot",
        }
        return race_variant(peer, "linear", recipe, **pairs)

    assert race(True)["error"] < 1
    with pytest.raises(nb.WrongResult):
        race(False)
