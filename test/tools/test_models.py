import copy
import functools
import gc
import json
import os
import re
import weakref
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from tiny_models import DEVICES, KINDS, close_on, distance, fake_quantized, logits, tiny, tokens

import nibblebench as nb
from nibblebench.gating import Gating
from nibblebench.racing.operands import leaves
from nibblebench.torch.experts import ExpertLoop
from nibblebench.torch.stored import read_folder

VECTORS = Path(os.environ.get("NIBBLEBENCH_TEST_DATA", Path(__file__).parents[3] / "shared"), "vectors")
on_devices = pytest.mark.parametrize("device", DEVICES)


def count(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


@on_devices
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("recipe", ["int4wo-32", "int8wo"])
def test_a_converted_model_is_the_dense_one_on_its_rounded_weights(device, kind, recipe):
    model = tiny(kind, device)
    before, wanted = logits(model), logits(fake_quantized(model, recipe))
    nb.torch.quantize_(model, recipe)
    assert distance(logits(model), wanted) < close_on(device)
    assert distance(logits(model), before) > 1e-3
    left = {name.split(".")[-2] for name, each in model.named_parameters() if each.dim() > 1}
    assert left <= {"embed_tokens", "wte", "wpe", "lm_head", "gate", "router", "shared_expert_gate"}
    routed = 2 * any("experts" in name for name, _ in model.named_modules())
    assert count(model, nb.torch.Experts if recipe == "int4wo-32" else ExpertLoop) == routed


def test_experts_with_another_activation_keep_it():
    model = tiny("mixtral", hidden_act="tanh")
    wanted = logits(fake_quantized(model, "mxfp4wo"))
    assert distance(logits(nb.torch.quantize_(model, "mxfp4wo")), wanted) < 1e-4
    gelu = nb.torch.quantize_(tiny("mixtral", hidden_act="gelu_new"), "mxfp4wo")
    assert gelu.model.layers[0].mlp.experts.gating.name == "gelu_tanh"


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_the_dense_weights_are_freed(kind):
    model = tiny(kind)
    dense = [weakref.ref(each) for name, each in model.named_parameters() if "_proj" in name]
    nb.torch.quantize_(model, "int8wo")
    gc.collect()
    assert dense and not any(each() is not None for each in dense)


@on_devices
@pytest.mark.parametrize("recipe", ["float8dq-tensor", "nvfp4wo", "float8dq-block", "marlin-qqq"])
def test_fused_layers_keep_their_own_scales(device, recipe):
    fused, apart = (nb.torch.quantize_(tiny("qwen2", device), recipe, fuse=fuse) for fuse in (True, False))
    x = torch.randn(3, 128).to(device, fused.dtype)
    for name in ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj"):
        one, other = (model.model.layers[0].get_submodule(name) for model in (fused, apart))
        assert distance(one(x), other(x)) < 2e-3
    assert fused.model.layers[0].mlp.up_proj.fused


def test_fused_layers_run_one_product_and_never_a_stale_one(monkeypatch):
    model = nb.torch.quantize_(tiny("llama"), "int8wo")
    calls, run = [], nb.torch.ops.LinearCall.__call__
    monkeypatch.setattr(nb.torch.ops.LinearCall, "__call__", lambda *arguments: calls.append(1) or run(*arguments))
    logits(model)
    assert len(calls) == 2 * 4
    attention, x = model.model.layers[0].self_attn, torch.randn(2, 128)
    attention.q_proj(x)
    x *= 2
    assert torch.equal(attention.k_proj(x), attention.k_proj(x.clone()))


@on_devices
@pytest.mark.parametrize("kind", ["qwen2", "mixtral", "llama4_text"])
def test_it_compiles_as_one_graph(device, kind):
    model = nb.torch.quantize_(tiny(kind, device, num_hidden_layers=1), "int4wo-32")
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    with torch.no_grad():
        for ids in (tokens(device), tokens(device)[:, :5]):
            assert distance(compiled(ids).logits, model(ids).logits) < close_on(device)


@on_devices
@pytest.mark.parametrize("kind", ["qwen2", "gpt_oss"])
def test_a_state_loads_into_a_model_of_another_recipe_and_fusing(device, kind, tmp_path):
    model = nb.torch.quantize_(tiny(kind, device), "nvfp4wo")
    torch.save(model.state_dict(), tmp_path / "state.pt")
    for fuse in (True, False):
        other = nb.torch.quantize_(tiny(kind, device, seed=1), "int4wo-32", fuse=fuse)
        other.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
        assert distance(logits(other), logits(model)) < close_on(device)
    assert torch.equal(logits(copy.deepcopy(model)), logits(model))


@pytest.mark.parametrize("kind", ["gpt2", "qwen2_moe", "mixtral", "llama4_text"])
@pytest.mark.parametrize("recipe", ["int4wo-32", "int8dq"])
def test_save_pretrained_and_from_pretrained_agree(kind, recipe, tmp_path):
    model = nb.torch.quantize_(tiny(kind), recipe)
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    assert torch.equal(logits(nb.torch.from_pretrained(tmp_path)), logits(model))


def test_experts_that_save_pretrained_renames_load_again(tmp_path):
    sizes = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "q_lora_rank": 64}
    sizes |= {"o_lora_rank": 32, "o_groups": 2, "index_n_heads": 2}
    config = transformers.AutoConfig.for_model("deepseek_v4", **KINDS["llama"] | sizes | {"num_key_value_heads": 1})
    for part in ("", "model.layers"):  # the model renames them only if it was not converted as a whole
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        nb.torch.quantize_(model.get_submodule(part), "mxfp4wo")
        model.save_pretrained(tmp_path)
        assert torch.equal(logits(nb.torch.from_pretrained(tmp_path)), logits(model))


def test_layers_that_transformers_stores_joined_are_saved_apart(tmp_path):
    config = transformers.AutoConfig.for_model("nomic_bert", **KINDS["llama"])
    model = nb.torch.quantize_(transformers.AutoModelForMaskedLM.from_config(config).eval(), "int8wo")
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(nb.torch.from_pretrained(tmp_path)), logits(model))


def int8_checkpoint(model, folder, left):
    """Writes all but the matrices that match `left` in int8. Returns the dense model of the same values."""
    model.save_pretrained(folder)
    dense, stored = safetensors.torch.load_file(folder / "model.safetensors"), {}
    for key, weight in dense.items():
        stored[key] = weight
        if key.endswith(".weight") and weight.dim() == 2 and not re.search(left, key):
            scale = 2 ** (weight.float().abs().amax(1, True).clamp(min=1e-3) / 127).log2().ceil()
            stored |= {key: (weight / scale).round().to(torch.int8), f"{key}_scale": scale}
            weight.copy_(stored[key] * scale)
    safetensors.torch.save_file(dense, folder / "model.safetensors")
    reference = type(model).from_pretrained(folder)
    safetensors.torch.save_file(stored, folder / "model.safetensors")
    groups = {"a": {"weights": {"num_bits": 8, "strategy": "channel"}}}
    settings = {"quant_method": "compressed-tensors", "format": "int-quantized", "config_groups": groups}
    change_config(folder, quantization_config=settings)
    return reference


def load_and_save_again(folder):
    model = nb.torch.from_pretrained(folder)
    model.tie_weights()
    model.save_pretrained(folder / "again")
    again = nb.torch.from_pretrained(folder / "again")
    assert torch.equal(logits(again), logits(model)) and count(again, nb.torch.Linear) == count(model, nb.torch.Linear)
    return model


@pytest.mark.parametrize("kind", ["llama", "mixtral", "qwen2_moe", "llama4_text"])
def test_a_quantized_head_runs_as_stored_and_routers_and_embeddings_are_dequantized(kind, tmp_path):
    reference = int8_checkpoint(tiny(kind), tmp_path, left="norm")
    model = load_and_save_again(tmp_path)
    assert isinstance(model.lm_head, nb.torch.Linear) and distance(logits(model), logits(reference)) < 1e-4
    assert all(torch.equal(each, reference.get_parameter(name)) for name, each in model.named_parameters())


def test_a_tied_head_follows_a_quantized_embedding_unless_it_is_stored(tmp_path):
    reference = int8_checkpoint(tiny("llama", tie_word_embeddings=True), tmp_path / "tied", left="norm")
    model = load_and_save_again(tmp_path / "tied")
    assert model.lm_head.weight is model.model.embed_tokens.weight and distance(logits(model), logits(reference)) < 1e-4
    reference = int8_checkpoint(tiny("llama"), tmp_path / "both", left="embed")
    change_config(tmp_path / "both", tie_word_embeddings=True)
    assert distance(logits(load_and_save_again(tmp_path / "both")), logits(reference)) < 1e-4


def test_a_quantized_tower_runs_as_stored(tmp_path):
    tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 1}
    tower |= {"model_type": "siglip_vision_model", "image_size": 8, "patch_size": 4}  # its head reads a layer's weight
    config = transformers.LlavaConfig(text_config=KINDS["llama"] | {"model_type": "llama"}, vision_config=tower)
    reference = int8_checkpoint(transformers.LlavaForConditionalGeneration(config).eval(), tmp_path, left="norm")
    model, pixels = load_and_save_again(tmp_path), torch.randn(1, 3, 8, 8)
    assert count(model.model.vision_tower, nb.torch.Linear) == 2 * 6 + 2
    with torch.no_grad():
        for part in (lambda each: each.model.vision_tower, lambda each: each.get_image_features):
            assert distance(*(part(each)(pixels).pooler_output[0] for each in (model, reference))) < 1e-4


def test_a_quantized_draft_does_not_stand_in_for_the_models_own_layers(tmp_path):
    reference = int8_checkpoint(tiny("qwen2_moe"), tmp_path, left=r"embed|head|gate\.")
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    stored["mtp.layers.0.mlp.gate.weight"] = torch.ones(4, 128, dtype=torch.int8)
    safetensors.torch.save_file(stored, tmp_path / "model.safetensors")
    assert distance(logits(nb.torch.from_pretrained(tmp_path)), logits(reference)) < 1e-4


def test_experts_take_their_activation_and_routing_from_the_model(tmp_path):
    reference = int8_checkpoint(tiny("mixtral", hidden_act="tanh"), tmp_path / "odd", left="embed")
    assert distance(logits(nb.torch.from_pretrained(tmp_path / "odd")), logits(reference)) < 1e-4
    reference = int8_checkpoint(tiny("mixtral"), tmp_path, left="embed")
    config = json.loads((tmp_path / "config.json").read_text()) | {"model_type": "own"}
    del config["hidden_act"], config["num_experts_per_tok"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert distance(logits(nb.torch.from_pretrained(tmp_path, config=reference.config)), logits(reference)) < 1e-4


def test_stacked_gates_and_ups_are_read_as_halves_or_refused(tmp_path, monkeypatch):
    reference = tiny("mixtral", intermediate_size=128)
    reference.config.save_pretrained(tmp_path)
    stored = reference.state_dict()
    for key in [key for key in stored if ".experts." in key]:
        codes = (stored[key] * 256).to(torch.float8_e4m3fn)
        stored[key].copy_(codes.float() / 256)
        stored |= {key: codes, f"{key}_scale_inv": torch.full((len(codes), codes.shape[1] // 128, 1), 1 / 256)}
    safetensors.torch.save_file(stored, tmp_path / "model.safetensors")
    change_config(tmp_path, quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})
    assert distance(logits(nb.torch.from_pretrained(tmp_path)), logits(reference)) < 0.05
    monkeypatch.setattr("nibblebench.torch.sources.Stacked.interleaved", True)
    with pytest.raises(ValueError, match="rows that alternate"):
        nb.torch.from_pretrained(tmp_path)


def change_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_from_pretrained_takes_the_arguments_that_transformers_does(tmp_path):
    model = nb.torch.quantize_(tiny("mixtral").half(), "int4wo-32")
    model.save_pretrained(tmp_path)
    load = functools.partial(nb.torch.from_pretrained, tmp_path)
    for key in ("dtype", "torch_dtype"):
        dtypes = [load(**{key: each}).dtype for each in ("auto", "bfloat16", torch.float32)]
        assert dtypes == [torch.float16, torch.bfloat16, torch.float32]
    changed = load(num_experts_per_tok=1, attn_implementation="eager", low_cpu_mem_usage=True, trust_remote_code=True)
    assert (changed.model.layers[0].mlp.gate.top_k, changed.config._attn_implementation) == (1, "eager")
    assert torch.equal(logits(load(config=changed.config)), logits(changed))
    with pytest.raises(ValueError, match="in place of device_map"):
        load(device_map="auto")


def test_from_pretrained_finds_a_subfolder_in_a_cache_of_the_users(tmp_path):
    model, commit = nb.torch.quantize_(tiny("llama"), "int8wo"), "a" * 40
    snapshot = tmp_path / "models--someone--tiny" / "snapshots" / commit
    model.save_pretrained(snapshot / "int8")
    cached = {"cache_dir": tmp_path, "revision": commit, "local_files_only": True}
    for place, arguments in ((snapshot, {}), ("someone/tiny", cached)):
        assert torch.equal(logits(nb.torch.from_pretrained(place, subfolder="int8", **arguments)), logits(model))


def test_a_type_of_its_own_loads_as_the_class_that_it_names(tmp_path):
    model = nb.torch.quantize_(tiny("llama"), "int8wo")
    model.save_pretrained(tmp_path)
    change_config(tmp_path, model_type="own", auto_map={"AutoConfig": "configuration_own.OwnConfig"})
    assert torch.equal(logits(nb.torch.from_pretrained(tmp_path)), logits(model))
    change_config(tmp_path, architectures=["OwnForCausalLM"])
    with pytest.raises(ValueError, match="no model of the type own"):
        nb.torch.from_pretrained(tmp_path, trust_remote_code=True)


def test_the_dtype_may_be_stated_only_for_the_text_model(tmp_path):
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlavaConfig(text_config=KINDS["llama"] | {"model_type": "llama"}, vision_config=tower)
    nb.torch.quantize_(transformers.LlavaForConditionalGeneration(config).half(), "int8wo").save_pretrained(tmp_path)
    change_config(tmp_path, dtype=None, text_config=config.text_config.to_dict() | {"dtype": "float16"})
    assert nb.torch.from_pretrained(tmp_path).dtype == torch.float16


def test_the_plain_form_is_neither_copied_nor_raced():
    model = nb.torch.quantize_(tiny("mixtral"), "int4wo-32")
    other, key = copy.deepcopy(model), "model.layers.0.mlp.experts.0.up_proj.codes"
    assert other.state_dict()[key].data_ptr() == model.state_dict()[key].data_ptr()
    before = logits(model)
    other.load_state_dict(nb.torch.quantize_(tiny("mixtral", seed=1), "int4wo-32").state_dict())
    assert not torch.equal(other.state_dict()[key], model.state_dict()[key]) and torch.equal(logits(model), before)
    layer = model.model.layers[0].self_attn.o_proj
    assert [each.data_ptr() for each in leaves(layer)] == [layer.product.packed.data_ptr()]


def test_version_1_of_the_state_keeps_its_meaning():
    plain = {
        "rule": "none",
        "code": "unquantized",
        "bits": 0,
        "group": -1,
        "zero": "fixed",
        "least_scale": 2**-23,
        "wide": False,
    }
    plain |= {
        "restricted": False,
        "block_rows": 1,
        "scale_type": "layer",
        "global_scale": "none",
        "static_scale": 0,
        "static_zero": 0,
    }
    scheme = {
        "version": 1,
        "recipe": "mine",
        "sparsity": "none",
        "dtype": "f32",
        "k": 3,
        "wide_in_f16": False,
        "activations": plain,
    }
    scheme |= {
        "weight_only_decode": False,
        "weights": plain | {"code": "integer", "bits": 4, "group": 2, "zero": "integer"},
    }
    state = {
        "nibblebench_scheme": torch.tensor(list(json.dumps(scheme).encode()), dtype=torch.uint8),
        "codes": torch.tensor([[0x51, 0x0F]], dtype=torch.uint8),
        "scales": torch.tensor([[0.5, 2.0]]),
        "zeros": torch.tensor([[3, 10]], dtype=torch.uint8),
        "bias": torch.tensor([100.0]),
    }
    layer = nb.torch.Linear.of(nb.torch.Weights.quantize(torch.ones(1, 3), "int8wo"))
    layer.load_state_dict(state)
    assert layer(torch.eye(3)).flatten().tolist() == [99, 101, 110]


def test_a_damaged_state_is_refused_and_changes_nothing():
    model = nb.torch.quantize_(torch.nn.Sequential(torch.nn.Linear(64, 8)), "int4wo-32")
    good, x = model.state_dict(), torch.randn(2, 64)
    before, text = model(x), bytes(good["0.nibblebench_scheme"].tolist())

    def scheme(old, new):
        assert old in text
        return {"0.nibblebench_scheme": torch.tensor(list(text.replace(old, new)), dtype=torch.uint8)}

    cases = {
        "version 2": scheme(b'"version":1', b'"version":2'),
        "no kernel has the format": scheme(b'"group":32', b'"group":0'),
        "damaged": scheme(b"{", b"["),
        "size mismatch": {"0.codes": good["0.codes"][:4]},
        "scales is": {"0.scales": good["0.scales"][:, :1]},
        "that their scheme has not": {"0.zeros": torch.zeros(1, 1)},
        "Unexpected key": {"0.weight": torch.zeros(8, 64)},
    }
    for message, change in cases.items():
        with pytest.raises(RuntimeError, match=message):
            model.load_state_dict(good | change)
        assert torch.equal(model(x), before)
    with pytest.raises(RuntimeError, match="Missing key"):
        model.load_state_dict(torch.nn.Sequential(torch.nn.Linear(64, 8)).state_dict())


@on_devices
def test_a_model_moves_and_changes_its_type(device):
    model = nb.torch.quantize_(tiny("qwen2_moe"), "int4wo-32")
    before = logits(model)
    assert 0 < distance(logits(model.to(device, torch.float16)), before) < 5e-2


@on_devices
@pytest.mark.parametrize("recipe", ["int4wo-32", "int8wo"])
def test_under_autocast_a_layer_takes_any_float_type(device, recipe):
    model = nb.torch.quantize_(tiny("mixtral", device), recipe)
    block, x = model.model.layers[0], torch.randn(3, 128).to(device, torch.bfloat16)
    routing = torch.tensor([[0, 1], [2, 3], [1, 3]], device=device), torch.rand(3, 2, device=device)
    calls = (block.self_attn.q_proj, block.self_attn.o_proj, lambda x: block.mlp.experts(x, *routing))
    for call in calls:
        wanted = call(x.to(model.dtype))
        with torch.autocast(device, torch.bfloat16):
            assert distance(call(x), wanted) < 1e-2
        with pytest.raises(ValueError, match="x is bf16"):
            call(x)


def test_heads_towers_and_skipped_layers_stay():
    model = nb.torch.quantize_(tiny("llama"), "int8wo", skip=["*.k_proj", "model.layers.1"])
    assert count(model, nb.torch.Linear) == 6
    with pytest.warns(UserWarning, match='"k_proj", which matches no whole name') as warned:
        nb.torch.quantize_(tiny("llama"), "int8wo", skip=["k_proj", "lm_head"])
    assert len(warned) == 1
    with pytest.raises(ValueError, match="no layer to convert"):
        nb.torch.quantize_(torch.nn.ModuleDict({"vision": torch.nn.Linear(8, 8)}), "int8wo")
    shared = torch.nn.Linear(8, 8)
    twice = nb.torch.quantize_(torch.nn.Sequential(shared, shared), "int8wo")
    assert isinstance(twice[1], nb.torch.Linear) and twice[0] is twice[1]
    with pytest.raises(ValueError, match="saveable=False"):
        nb.torch.quantize_(tiny("gpt2"), "int8wo", saveable=False).state_dict()


def test_an_encoder_decoder_is_right_too():
    torch.manual_seed(0)
    config = transformers.T5Config(vocab_size=96, d_model=64, d_ff=96, num_layers=1, feed_forward_proj="gated-gelu")
    model, inputs = transformers.T5ForConditionalGeneration(config).eval(), {"decoder_input_ids": tokens()[:, :4]}
    wanted = fake_quantized(model, "int8wo")(tokens(), **inputs).logits.detach()
    assert distance(nb.torch.quantize_(model, "int8wo")(tokens(), **inputs).logits.detach(), wanted) < 1e-4


@on_devices
@pytest.mark.parametrize(
    "folder", [each.parent for each in sorted(VECTORS.glob("*/config.json"))], ids=lambda path: path.name
)
def test_each_kind_of_checkpoint_runs_as_stored(device, folder):
    expected = safetensors.torch.load_file(folder / "expected.safetensors", device=device)
    stored = read_folder(folder, expected["x"].dtype)
    wanted = expected.get("y_exact_a8", expected["y_exact"])
    if folder.name.endswith("_bf16"):
        assert not stored.layers and not stored.experts  # transformers loads those
        return
    if stored.layers:
        (read,) = stored.layers.values()
        got, tolerance = nb.torch.Linear.of(read(), device)(expected["x"]), 1e-2
    else:
        (read,) = stored.experts.values()
        gating = Gating(*(("gpt_oss", 7) if "gptoss" in folder.name else ()))
        got = nb.torch.Experts(read(), gating, device)(expected["x"], expected["topk_ids"], expected["topk_weights"])
        tolerance = 5e-2 if "y_exact_a8" in expected else 2e-2
    assert ((got - wanted).abs().amax(-1) / wanted.abs().amax(-1)).max() < tolerance
