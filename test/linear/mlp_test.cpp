#include <algorithm>
#include <cmath>
#include <random>

#include "linear/support.hpp"
#include "nibblebench/linear/mlp_plan.hpp"
#include "support/input_errors.hpp"
#include "support/placement.hpp"

namespace nibblebench::test::layers {
namespace {

using namespace linear;
using Floats = std::vector<float>;

Problem mlp_of(const char* recipe, std::int64_t m, std::int64_t hidden, std::int64_t inner, DType dtype = DType::bf16) {
  return {parse_recipe(recipe), m, hidden, inner, dtype, Layer::mlp};
}

Workload mlp_workload(Device& device, const Problem& problem, const MlpInputs& inputs, const Config& config = {}) {
  const std::size_t index = device.info().kind == DeviceKind::cpu ? 0 : 1;
  return make_workload(device, mlp_variants(problem.recipe).at(index), problem, inputs, config);
}

void check_mlp(Device& device, const Problem& problem, const MlpInputs& inputs, const Config& config = {},
               Placement placement = {}) {
  Workload workload = mlp_workload(device, problem, inputs, config);
  for (const OperandIndex operand : {kX, kY}) {
    workload.operands[operand].tensor = placed(device, workload.operands[operand].tensor, placement);
  }
  const Check check = verify(device, workload);
  INFO(describe(problem) << " " << workload.label << ": " << check.worst << ", error " << check.error);
  CHECK(check.passed());
}

Floats launched(Device& device, const Prepared& mlp, ConstView x, View y) {
  const Tensor workspace = device.allocate(DType::u8, 1, static_cast<std::int64_t>(mlp.workspace_for(x.rows)));
  mlp.launch({.x = x, .weights = mlp.weights, .y = y, .workspace = workspace}, device.stream());
  return values_of(device, y);
}

/// The formula in f64, with nothing of the library's but its dequantizer.
Floats by_formula(Device& device, const Mlp& mlp, ConstView inputs) {
  const auto matrix = [&](const Quantized& w) {
    return values_of(device, dequantize(device, view_of(w), Rounding::none, 0, w.n()));
  };
  const auto product = [](const Floats& w, const std::vector<double>& in) {
    std::vector<double> out(w.size() / in.size());
    for (std::size_t i = 0; i < w.size(); ++i) out[i / in.size()] += w[i] * in[i % in.size()];
    return out;
  };
  const std::array weights{matrix(mlp.gate), matrix(mlp.up), matrix(mlp.down)};
  const Floats gain = values_of(device, mlp.norm_weight);
  Floats y;
  for (std::int64_t token = 0; token < inputs.rows; ++token) {
    const Floats x = values_of(device, inputs.slice_rows(token, 1));
    double squares = 0;
    for (const double value : x) squares += value * value;
    std::vector<double> h(x.size());
    for (std::size_t k = 0; k < x.size(); ++k) {
      h[k] = x[k] / std::sqrt(squares / static_cast<double>(x.size()) + mlp.epsilon) * gain[k];
    }
    std::vector<double> inner = product(weights[0], h);
    const std::vector<double> up = product(weights[1], h);
    for (std::size_t n = 0; n < inner.size(); ++n) inner[n] = inner[n] / (1 + std::exp(-inner[n])) * up[n];
    const std::vector<double> down = product(weights[2], inner);
    for (std::size_t k = 0; k < x.size(); ++k) y.push_back(static_cast<float>(x[k] + down[k]));
  }
  return y;
}

}  // namespace

PATH_TEST_CASE("an MLP is its formula", "[linear][mlp]") {
  for (const char* name : {"baseline", "int4wo-32", "nvfp4wo"}) {
    const Problem problem = mlp_of(name, 3, 160, 200, DType::f16);
    MlpInputs inputs = make_mlp_inputs(device, problem, device.random(DType::f16, 3, 160, 5, {.mean = 1}));
    inputs.weights.epsilon = 0.5F;
    const Floats y =
        launched(device, prepare(device, problem, inputs.weights), inputs.x, device.allocate(DType::f16, 3, 160));
    const Floats wanted = by_formula(device, inputs.weights, inputs.x);
    CAPTURE(name);
    CHECK(std::ranges::equal(y, wanted, [](float a, float b) { return std::abs(a - b) < 0.006F; }));
  }
}

PATH_TEST_CASE("every recipe's MLP is right on random problems, with x and y anywhere", "[linear][mlp]") {
  std::mt19937_64 random(5);  // NOLINT(cert-msc32-c,cert-msc51-cpp): seeded on purpose
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(random() % limit); };
  constexpr std::array kGatings{Gating(), Gating{Gating::Kind::gelu}, Gating{Gating::Kind::gelu_tanh}, kGptOssGating};
  for (const Recipe& recipe : typical_recipes()) {
    for (const std::int64_t m : {1, 11, 70, 20}) {
      const std::int64_t unit = below(2) == 0 ? 1 : 16;
      const DType dtype = below(2) == 0 ? DType::f16 : DType::bf16;
      const Problem problem{recipe,     m,      unit * (1 + below(400 / unit)), unit * (1 + below(400 / unit)), dtype,
                            Layer::mlp, m != 20};
      MlpInputs inputs = make_mlp_inputs(device, problem);
      inputs.weights.gating = kGatings.at(below(kGatings.size()));
      if (below(4) == 0) inputs.weights.norm_weight = {};
      check_mlp(device, problem, inputs, {}, below(3) == 0 ? Placement{1, 3} : Placement{});
    }
  }
}

DEVICE_TEST_CASE("an MLP runs in f32, and with no tokens", "[linear][mlp]") {
  for (const Problem& problem : {mlp_of("baseline", 5, 77, 131, DType::f32), mlp_of("int4wo-32", 0, 64, 64)}) {
    check_mlp(device, problem, make_mlp_inputs(device, problem));
  }
}

DEVICE_TEST_CASE("an MLP is right in every config", "[linear][mlp]") {
  const bool on_gpu = device.info().kind == DeviceKind::cuda;
  for (const char* name : {"int4wo-128", "int8dq", "float8dq-row", "float8dq-tensor", "float8dq-block"}) {
    for (const Problem& problem : {mlp_of(name, 13, 1408, 520),
                                   on_gpu ? mlp_of(name, 300, 1104, 4304, DType::f16) : mlp_of(name, 150, 72, 100)}) {
      const MlpInputs inputs = make_mlp_inputs(device, problem);
      const std::vector<Config> all = configs(device.info(), problem);
      CHECK(!all.empty());
      for (const Config& config : all) check_mlp(device, problem, inputs, config);
    }
  }
}

TEST_CASE("each of Hopper's ways to store gates and adds, aligned or not", "[linear][mlp][cuda]") {
  if (!gpu().info().use_hopper()) SKIP("needs Hopper");
  for (const std::int64_t less : {0, 3}) {
    for (const auto& [name, tiling] : {std::pair{"int4wo-128", "balanced-128x256-stages2"},
                                       {"int4wo-128", "persistent-256x128-stages2"},
                                       {"int4wo-128", "persistent-256x128-stages2-direct"},
                                       {"int4wo-128", "balanced-192x128-stages4-direct"},
                                       {"int4wo-128", "persistent-64x8-stages4"},
                                       {"int4wo-128", "persistent-128x48-stages4"},
                                       {"int4wo-128", "wgmma-64x64-k2-split2-stages4"},
                                       {"int8dq", "wide-256x256"},
                                       {"float8dq-row", "wide-256x256"}}) {
      const Problem problem = mlp_of(name, 307, 1112 - less, 1304 - less);
      check_mlp(gpu(), problem, make_mlp_inputs(gpu(), problem), std::string(tiling) + "+" + tiling);
    }
  }
}

PATH_TEST_CASE("an MLP may update x in place, at any token count", "[linear][mlp]") {
  for_each_recipe(device, mlp_of("baseline", 4, 256, 192), [&](const Problem& problem) {
    const Prepared mlp = prepare(device, problem, make_mlp_inputs(device, problem).weights);
    for (const std::int64_t m : {1, 300}) {
      const Tensor x = device.random(problem.dtype, m, problem.k, 1);
      const Floats apart = launched(device, mlp, x, device.allocate(problem.dtype, m, problem.k));
      CHECK(launched(device, mlp, x, x) == apart);
    }
  });
}

DEVICE_TEST_CASE("an MLP's check finds a wrong output, and the wrong weights", "[linear][mlp]") {
  const Problem problem = mlp_of("int4wo-32", 4, 128, 96);
  const MlpInputs inputs = make_mlp_inputs(device, problem);
  const Rotation rotation(device, mlp_workload(device, problem, inputs));
  REQUIRE(verify(rotation).passed());
  const double sqnr = rotation.workload().result_counters(rotation[0]).at("sqnr_db");
  CHECK((sqnr > 18 && sqnr < 28));
  device.copy(rotation[0][kY].slice_rows(3, 1).slice_cols(127, 1), inputs.x.slice_rows(3, 1).slice_cols(127, 1));
  CHECK_FALSE(rotation.workload().check(rotation[0]).passed());

  const std::vector<std::function<void(Mlp&)>> mistakes{
      [](Mlp& mlp) { std::swap(mlp.gate, mlp.up); }, [](Mlp& mlp) { mlp.norm_weight = {}; },
      [](Mlp& mlp) { mlp.epsilon = 1e-3F; }, [](Mlp& mlp) { mlp.gating.kind = Gating::Kind::gelu; }};
  for (const auto& mistake : mistakes) {
    const MlpVariant wrong{.prepare = [&](Device&, const Problem&, MlpInputs own, const Config&) {
      mistake(own.weights);
      return prepare_mlp(device, problem, own.weights, {});
    }};
    CHECK_FALSE(verify(device, make_workload(device, wrong, problem, inputs)).passed());
  }
}

DEVICE_TEST_CASE("an MLP names what does not fit", "[linear][mlp]") {
  const Problem problem = mlp_of("int8wo", 2, 64, 96);
  const MlpInputs inputs = make_mlp_inputs(device, problem);
  const auto changed = [&](const std::function<void(Mlp&)>& change) {
    Mlp mlp = inputs.weights;
    change(mlp);
    return prepare(device, problem, mlp);
  };
  CHECK_REJECTED(changed([](Mlp& mlp) { mlp.down = mlp.up; }), "down weights are [96, 64], but must be [64, 96]");
  CHECK_REJECTED(changed([&](Mlp& mlp) { mlp.norm_weight = inputs.x; }), "norm_weight");
  CHECK_REJECTED(changed([](Mlp& mlp) { mlp.gating.kind = Gating::Kind::relu2; }), "no gate");
  CHECK_REJECTED(changed([](Mlp& mlp) { mlp.epsilon = NAN; }), "epsilon");
  CHECK_REJECTED(prepare(device, problem, inputs.weights.gate), "three matrices");
  CHECK_REJECTED(prepare(device, problem, inputs.weights, "gemv-16x8"), "takes two");
  const Prepared mlp = prepare(device, problem, inputs.weights);
  CHECK_REJECTED(launched(device, mlp, inputs.x, device.allocate(problem.dtype, 2, 96)), "y");
  CHECK_REJECTED(mlp.launch({.x = inputs.x, .weights = mlp.weights, .y = inputs.x}, device.stream()), "workspace");
}

}  // namespace nibblebench::test::layers
