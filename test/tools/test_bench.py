import functools
import math
import subprocess
import sys

import pytest
import torch
from racing_support import needs_gpu, normal, on_each_device

import nibblebench as nb
from nibblebench import results
from nibblebench.racing import tolerance

bench = functools.partial(nb.bench, min_time=0)
hot = functools.partial(bench, cache="hot")
linear = torch.nn.functional.linear


@on_each_device
def test_calls_rotate_over_copies_of_inputs_and_results(device):
    x, w = normal(4, 1024, device=device), normal(1024, 1024, device=device)
    originals, seen = (x.clone(), w.clone()), []

    def watched(x, w):
        y = x @ w
        seen.append((w.data_ptr(), y.data_ptr()))
        return y

    timing = nb.bench(watched, x, w, reference=torch.matmul, min_time=0.05)
    assert timing.seconds > 0 and timing.noise >= 0 and 0 <= timing.error <= 1
    weights, outputs = map(set, zip(*seen, strict=True))
    assert len(weights) > 4 and len(outputs) > 4 and w.data_ptr() not in weights
    assert torch.equal(x, originals[0]) and torch.equal(w, originals[1])


@on_each_device
def test_arguments_keep_their_layout_and_may_be_anything(device):
    x = normal(3, 5, 70, device=device).permute(2, 0, 1)[1:]
    gain, token = normal(5, device=device).expand(3, 5), object()
    empty = torch.empty(0, 3, device=device)

    def function(own, parts, factor, other, scalar):
        assert (own.stride(), own.data_ptr() % 256) == (x.stride(), x.data_ptr() % 256)
        assert other is token and parts["gain"].stride() == (0, 1) and parts["same"] is own
        return {"y": own * parts["gain"] * factor * scalar, "rest": (own.argmax(0), own > 0, parts["empty"] + 1)}

    with pytest.warns(UserWarning, match="reads x from outside"):
        timing = hot(function, x, {"gain": gain, "same": x, "empty": empty}, 2.5, token, torch.tensor(3.0))
    assert timing.notes[-2:] == ("no reference", "not rotated: x")


@on_each_device
def test_pairs_of_fp4_codes_count_as_bytes(device):
    def turned(codes, x, mask=0x88):
        return (codes.view(torch.uint8) ^ mask).view(codes.dtype), x * codes.view(torch.uint8)

    codes, x = (
        torch.arange(64, dtype=torch.uint8, device=device).view(torch.float4_e2m1fn_x2),
        normal(64, device=device),
    )
    for redraw in (None, [0, 1]):
        assert hot(turned, codes, x, reference=turned, redraw=redraw).error == 0
    with pytest.raises(nb.WrongResult, match=r"result 0\[0\] is 137, but the reference is 136"):
        hot(functools.partial(turned, mask=0x89), codes, x, reference=turned)


def test_results_in_dicts_are_paired_by_key():
    def function(x):
        return {"a": x + 1, "b": [{"c": x * 2, "d": x * 3}, {"c": x * 4}]}

    x = normal(8)
    hot(function, x, reference=lambda x: {"b": [{"d": x * 3, "c": x * 2}, {"c": x * 4}], "a": x + 1})
    hot(function, x, reference=lambda x: (x + 1, x * 2, x * 3, x * 4))
    with pytest.raises(nb.WrongResult, match=r"result\['[ab]'\]\[\d\] is"):
        hot(lambda x: {"a": x + 1, "b": x + 2}, x, reference=lambda x: {"b": x + 1, "a": x + 2})
    with pytest.raises(nb.WrongResult, match=r"only the function gives result\['a'\]"):
        hot(lambda x: {"a": x + 1}, x, reference=lambda x: {"b": x + 1})


def test_a_shape_that_depends_on_the_values_names_the_way_out():
    def large(x):
        return x[x > 0.7]

    with pytest.raises(nb.WrongResult, match=r"pass redraw=\[\]"):
        hot(large, normal(512, device="cpu"), reference=large)
    assert hot(large, normal(512, device="cpu"), reference=large, redraw=[]).error == 0


@on_each_device
def test_a_modules_weights_are_rotated(device):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            seen.add(self.weight.data_ptr())
            return super().forward(x)

    seen, layer = set(), Layer(1024, 1024, device=device)
    nb.bench(
        layer, normal(2, 1024, device=device), reference=lambda x: linear(x, layer.weight, layer.bias), min_time=0.02
    )
    assert len(seen) > 4 and layer.weight.data_ptr() not in seen


@on_each_device
def test_indices_and_domains_survive_the_other_values(device):
    table, ids = normal(50, 64, device=device).abs(), torch.tensor([0, 7, 49], device=device)
    seen = []

    def reference(table, ids):
        seen.append((float(table.sum()), ids.tolist()))
        return table[ids].log()

    hot(lambda table, ids: table.log().index_select(0, ids), table, ids, reference=reference)
    assert len({total for total, _ in seen}) > 1 and all(own == [0, 7, 49] for _, own in seen)


def test_an_argument_that_the_reference_ignores_keeps_its_values():
    x, codes, scale = normal(4, 64), normal(64, 64).mul(9).to(torch.int8), torch.tensor([0.25])
    w = codes * scale
    assert hot(lambda x, codes, scale: x @ (codes * scale), x, codes, scale, reference=lambda x, *_: x @ w).error <= 1


@on_each_device
def test_marked_arguments_may_be_written(device):
    x, w, y = normal(8, 64, device=device), normal(64, 32, device=device), torch.zeros(8, 32, device=device)

    def into(x, w, out):
        torch.mm(x, w, out=out)

    assert hot(into, x, w, nb.Out(y), reference=torch.mm).error <= 1
    assert hot(torch.Tensor.addmm_, nb.InOut(y), x, w, reference=torch.addmm).error <= 1
    assert not y.any()
    with pytest.raises(nb.WrongResult, match=r"changed one of its inputs.*nb\.Out"):
        hot(into, x, w, y)
    with pytest.raises(nb.WrongResult, match="is nan"):
        hot(lambda x, w, out: into(x[1:], w, out[1:]), x, w, nb.Out(y), reference=torch.mm)


def test_memory_that_the_function_keeps_is_not_poisoned():
    x, kept = normal(64, 64), [torch.empty(64, 64)]
    with pytest.warns(UserWarning, match="memory that it keeps"):
        timing = hot(lambda x: torch.mul(x, 2, out=kept[0]), x, reference=lambda x: x + x)
    assert "results not rotated" in timing.notes and kept[0].isfinite().all()
    assert "results not rotated" not in hot(lambda x: (x * 2).T.chunk(2), x).notes
    assert "results not rotated" not in hot(torch.t, x).notes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("signed", [True, False])
def test_the_default_tolerance_tells_honest_products_from_wrong_ones(dtype, signed):
    x, w = normal(16, 2048, dtype=dtype), normal(2048, 96, dtype=dtype) / 32
    x, w = (x, w) if signed else (x.abs(), w.abs())
    x[3] *= 100
    wide = x.double() @ w.double()

    def error(got, wanted):
        return tolerance.judge("y", got.to(dtype), wanted, [dtype], None, None, nans_match=True)[0]

    split = sum(a @ b for a, b in zip(x.chunk(4, 1), w.chunk(4), strict=True))
    one_off = wide.clone()
    one_off[3, 5] += 0.2 * wide[3].abs().max()
    for wanted in (wide, x @ w):
        assert max(error(got, wanted) for got in (x @ w, split, wide)) < 1
        assert min(error(got, wanted) for got in (x[:, 32:] @ w[32:], wide * 1.02, one_off)) > 1


def test_other_types_and_given_tolerances():
    x = normal(64, 64)
    with pytest.raises(nb.WrongResult, match=r"result\[\d+, \d+\] is"):
        hot(lambda x: x * 1.01, x, reference=torch.clone)
    assert hot(lambda x: x * 1.01, x, reference=torch.clone, rtol=0.02).error == pytest.approx(0.5, abs=0.01)
    assert hot(torch.rand_like, x, atol=math.inf).error == 0
    assert hot(torch.log, x, reference=torch.log).error == 0
    with pytest.raises(nb.WrongResult):
        hot(lambda x: x.long() + (1 << 40), x, reference=lambda x: x.long() + (1 << 40) + 1)
    with pytest.raises(nb.WrongResult, match="shape"):
        hot(lambda x: x[:1] * 1, x, reference=torch.clone)
    codes = torch.float8_e4m3fn
    assert 0 < hot(lambda x: x.to(codes), x, reference=lambda x: (x * 1.001).to(codes)).error <= 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: bench(lambda: x + 1), "Pass tensors as arguments"),
        (lambda x: bench(x, x), "function is needed"),
        (lambda x: bench(torch.abs, x, launch="overlap"), "graph and eager"),
        (lambda x: bench(torch.abs, x, rtol=-1), "rtol"),
        (lambda x: bench(torch.abs, x, redraw=[1]), "argument 1"),
        (lambda x: bench(torch.abs, x.to("meta")), "on meta"),
        (lambda x: bench(torch.abs, x.to_sparse()), "sparse"),
        (lambda x: bench(torch.abs, nb.Out(3)), "takes a tensor"),
        (lambda x: bench(len, x, reference=torch.abs), r"nb\.Out"),
        (lambda x: nb.compare([torch.abs], x), "dict"),
        (lambda x: nb.compare({"a/b": torch.abs}, x, json="a.json"), "a/b"),
        (lambda x: nb.compare({"a": torch.abs}, x, rounds=0), "rounds"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(normal(4, 4))


@on_each_device
@pytest.mark.parametrize("kind", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_during_timing_reaches_the_caller(device, kind):
    x, calls = normal(64, 64, device=device), iter(range(20))

    def failing(x):
        if next(calls, None) is None:
            raise kind
        return x + 1

    with pytest.raises(kind):
        hot(failing, x, launch="eager")
    assert hot(torch.neg, x).seconds > 0


@on_each_device
def test_compare_takes_turns_and_writes_a_file_that_the_tools_read(device, tmp_path, capsys):
    x, w, order = normal(4, 256, device=device), normal(256, 256, device=device), []

    def product(name, x, w):
        if order[-1:] != [name]:
            order.append(name)
        return x @ w

    functions = {name: functools.partial(product, name) for name in ("mine", "torch")}
    options = {"reference": torch.mm, "min_time": 0, "cache": "hot", "launch": "eager"}
    timings = nb.compare(functions, x, w, rounds=3, json=tmp_path / "race.json", **options)
    assert order[-6:] == ["mine", "torch"] * 3
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["time", "mine", "torch"]
    rows = results.load(tmp_path / "race.json").rows
    row = rows[f"python/{device}/mine/shapes:4x256,256x256/dtype:f32/launch:eager/cache:hot/manual_time"]
    assert len(rows) == 2 and len(row.times) == 3 and row.seconds == pytest.approx(timings["mine"].seconds)
    tool = [sys.executable, "-m", "nibblebench"]
    subprocess.run([*tool, "compare", "race.json", "race.json"], cwd=tmp_path, check=True)
    subprocess.run([*tool, "report", "race.json", "-o", "race.html"], cwd=tmp_path, check=True)
    assert "mine" in (tmp_path / "race.html").read_text()
    with pytest.raises(nb.WrongResult, match=r"^bad: wrong result"):
        nb.compare({"good": torch.mm, "bad": lambda x, w: x @ w.T}, x, w, **options)


@needs_gpu
@pytest.mark.parametrize("wait", [lambda y: y.sum().item(), lambda y: torch.cuda.synchronize()])
def test_what_cannot_be_captured_names_the_way_out_and_leaves_pytorch_usable(wait):
    x, stream = normal(256, 256, device="cuda"), torch.cuda.current_stream()

    def waiting(x):
        y = x @ x
        wait(y)
        return y

    with pytest.raises(RuntimeError, match=r'cannot be captured.*launch="eager"'):
        bench(waiting, x)
    assert bench(waiting, x, launch="eager").seconds > 0
    assert torch.cuda.current_stream() == stream and torch.randn(8, device="cuda").isfinite().all()
    assert bench(torch.mm, x, x).seconds > 0


@needs_gpu
def test_ctrl_c_ends_a_capture():
    def interrupted(x):
        if torch.cuda.is_current_stream_capturing():
            raise KeyboardInterrupt
        return x + 1

    x = normal(256, 256, device="cuda")
    with pytest.raises(KeyboardInterrupt):
        bench(interrupted, x)
    assert bench(torch.neg, x).seconds > 0


@needs_gpu
def test_compiled_and_random_functions_are_captured():
    x = normal(256, 1024, device="cuda")
    assert bench(torch.compile(torch.sigmoid), x, reference=torch.sigmoid).error <= 1
    assert bench(torch.nn.functional.dropout, x, atol=math.inf).error == 0


@needs_gpu
def test_a_race_gives_its_memory_back():
    x, w = normal(16, 4096, dtype=torch.half, device="cuda"), normal(4096, 4096, dtype=torch.half, device="cuda")
    held = []
    for _ in range(3):
        bench(torch.mm, x, w)
        held.append(torch.cuda.memory_allocated())
    assert held[2] == held[1]
