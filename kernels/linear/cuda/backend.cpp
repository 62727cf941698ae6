// A layer on a GPU: the stages before the product, the product by our GEMM or by a library, and an activation.
#include "nibblebench/linear/backend.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/dense/dense.hpp"
#include "nibblebench/linear/cuda/library_product.hpp"
#include "nibblebench/linear/cuda/stages.hpp"

namespace nibblebench::linear::cuda {
namespace {

constexpr std::string_view kCublasLt = "cublaslt";

/// Up to here the weights' bytes bound an fp8 product, and our kernels load them while x is quantized.
constexpr std::int64_t kMostOwnFp8Tokens = 32;

/// Past this, memory does not bound a product, so a tuner has no use for panels.
constexpr std::int64_t kMostPanelTokens = 128;

gemm::Layout layout_at(gemm::Layout layout, const Problem& problem, std::int64_t m) {
  layout.weight_only = problem.recipe.weight_only_decode && m == 1;
  return layout;
}

bool ends_in_epilogue(const Step& step) {
  return step.fused && !(step.combines() && step.recipe.sparsity == Sparsity::block);
}

/// For an x whose first row is aligned.
gemm::Call call_of(const Step& step, std::int64_t m, bool in_panels = false) {
  return {m, step.norm || step.follows_product() || activations_at(step, m).quantized() || step.k % 8 != 0, in_panels};
}

/// On Hopper, cuBLASLt wins only once its 128x128 tiles nearly fill the GPU, except with a scale per tensor. With a
/// scale per row, our kernel with both operands in shared memory then beats it again.
bool prefers_library(const DeviceInfo& info, const gemm::Layout& layout, const gemm::Call& call) {
  if (!info.use_hopper()) return call.m > kMostOwnFp8Tokens;
  if (call.m <= 2 * kMostOwnFp8Tokens) return false;
  if (layout.format.group == kPerTensor) return true;
  constexpr int kSide = 128;
  const bool fills = 10 * ceil_div(call.m, kSide) * ceil_div(layout.n, kSide) >= 7 * std::int64_t{info.processors};
  if (layout.format.group != kPerRow) return call.m > kSide || fills;
  return call.m > kSide && fills && !gemm::choose(info, layout, call).config.starts_with("wide");
}

/// The workspace has the ending's part, the stages', and then the product's.
class QuantizedLayer {
 public:
  QuantizedLayer(DeviceInfo info, Step step, const gemm::Layout& layout, const Config& config)
      : info_(std::move(info)), step_(std::move(step)), layout_(layout), in_panels_(config.starts_with(kPanels)) {
    if (in_panels_) {
      choose_for_panels(config);
      return;
    }
    if (LibraryProduct::may_take(info_, layout_)) library_.emplace(info_, layout_);
    const gemm::Call call = call_of(step_, step_.m);
    const bool wanted = config.empty() ? library_ && prefers_library(info_, layout_, call) : config == kCublasLt;
    if (wanted && library_takes_step()) {
      choice_ = {.config = Config(kCublasLt), .fp8_sums = true};
    } else if (config == kCublasLt) {
      throw InputError("cuBLASLt has no fp8 kernel for this problem");
    } else {
      choice_ = gemm::choose(info_, layout_at(layout_, step_, step_.m), call, config);
    }
  }

  [[nodiscard]] gemm::Choice choice() const {
    gemm::Choice named = choice_;
    if (in_panels_) named.config = fmt::format("{}-{}", kPanels, choice_.config);
    return named;
  }

  [[nodiscard]] std::size_t workspace_bytes(std::int64_t m) const {
    const Stages stages(step_, m, layout_);
    const std::size_t own = gemm::workspace_bytes(info_, layout_at(layout_, step_, m), stages.product_shape());
    return ending_bytes(m) + stages.workspace_bytes() +
           std::max<std::size_t>(own, may_use_library(m) ? kCublasWorkspaceBytes : 0);
  }

  void launch(const Operands& operands, Stream stream) const {
    stream = stream.on(info_);
    const std::int64_t m = operands.x.rows;
    const Stages stages(step_, m, layout_);
    std::byte* const staged = operands.workspace.row<std::byte>() + ending_bytes(m);
    const ProductInput input = stages.enqueue(operands, staged, stream);
    const gemm::Arguments product{.x = input.x,
                                  .weights = operands.weights.data,
                                  .bias = operands.bias,
                                  .workspace = staged + stages.workspace_bytes(),
                                  .x_scales = input.scales,
                                  .after_pass = input.after_pass || step_.follows_product(),
                                  .in_panels = in_panels_};
    const std::string_view config = m == step_.m ? std::string_view(choice_.config) : "";
    const bool wants_library =
        config.empty() ? library_ && prefers_library(info_, layout_, call_of(step_, m)) : config == kCublasLt;
    if (wants_library) {
      const Ending ending(step_, false);
      Arguments plain = operands;
      plain.y = ending.sums(operands);
      if (library_->takes(input, plain)) {
        library_->multiply(input, plain, product.workspace);
        return ending.finish(info_.kind, operands, stream);
      }
    }
    const Ending ending(step_, ends_in_epilogue(step_));
    gemm::multiply(info_, layout_at(layout_, step_, m), ending.completed(product, operands), input.stream,
                   wants_library ? "" : config);
    ending.finish(info_.kind, operands, stream);
  }

 private:
  void choose_for_panels(const Config& config) {
    if (!has_panels(info_, step_)) {
      throw InputError(fmt::format("{} has no packing in panels on {}", step_.recipe.name, info_.name));
    }
    const std::size_t tiling = std::min(kPanels.size() + 1, config.size());
    choice_ = gemm::choose(info_, layout_, call_of(step_, step_.m, true), config.substr(tiling));
  }

  [[nodiscard]] bool may_use_library(std::int64_t m) const {
    return library_ && (m > kMostOwnFp8Tokens || choice_.config == kCublasLt);
  }

  [[nodiscard]] std::size_t ending_bytes(std::int64_t m) const {
    return Ending(step_, ends_in_epilogue(step_) && !may_use_library(m)).workspace_bytes(m);
  }

  /// With operands that are aligned and contiguous.
  [[nodiscard]] bool library_takes_step() const {
    const ProductInput input{.x = Stages(step_, step_.m, layout_).product_shape(),
                             .scales = {nullptr, 1, step_.m},
                             .one_scale = step_.activations().group == kPerTensor};
    const Arguments shapes{.y = {nullptr, step_.dtype, step_.m, step_.n},
                           .bias = {nullptr, step_.dtype, step_.bias ? 1 : 0, step_.n}};
    return library_ && library_->takes(input, shapes);
  }

  DeviceInfo info_;
  Step step_;
  gemm::Layout layout_;
  bool in_panels_;
  std::optional<LibraryProduct> library_;
  gemm::Choice choice_;
};

}  // namespace

bool has_panels(const DeviceInfo& info, const Step& step) {
  return !step.recipe.weight_only_decode && gemm::has_panels(info, layout_for(info, step));
}

bool is_baseline(const Problem& problem) {
  return !problem.recipe.weights.quantized() && problem.recipe.sparsity == Sparsity::none;
}

Launcher prepare_baseline(Device& device, const Step& step, const Tensor& w, const Config& config) {
  const dense::Prepared product = dense::prepare(device, w, step.m, config);
  const auto own_bytes = [step](std::int64_t m) {
    return Ending(step, false).workspace_bytes(m) + (step.norm ? Stages(step, m, {}).workspace_bytes() : 0);
  };
  const auto launch = [=, info = device.info(), multiply = product.launch](const Operands& operands, Stream stream) {
    const Ending ending(step, false);
    ConstView x = operands.x;  // cuBLAS takes any alignment.
    std::byte* const staged = operands.workspace.row<std::byte>() + ending.workspace_bytes(x.rows);
    if (step.norm) x = Stages(step, x.rows, {}).enqueue(operands, staged, stream.on(info)).x;
    const auto used = static_cast<std::int64_t>(own_bytes(x.rows));
    const View scratch = operands.workspace.slice_cols(used, operands.workspace.cols - used);
    multiply({x.slice_cols(0, step.k), operands.weights, ending.sums(operands), scratch, operands.bias}, stream);
    ending.finish(info.kind, operands, stream.on(info));
  };
  return {{product.config},
          launch,
          [=, scratch = product.workspace_bytes](std::int64_t m) { return own_bytes(m) + scratch; },
          product.weights};
}

Refusal refusal(const DeviceInfo& info, const Problem& problem) {
  return is_baseline(problem) ? std::nullopt : gemm::refusal(layout_for(info, problem));
}

std::vector<Config> configs(const DeviceInfo& info, const Step& step) {
  if (is_baseline(step)) return {};
  gemm::Layout layout = layout_at(layout_for(info, step), step, step.m);
  layout.gated = step.gating.has_value();
  const gemm::Call call = call_of(step, step.m);
  std::vector<Config> all = gemm::configs(info, layout, call);
  const bool whole_vectors = layout.format.group < 0 || step.m % 4 == 0;
  if (LibraryProduct::may_take(info, layout) && whole_vectors) {
    all.emplace(all.begin() + (prefers_library(info, layout, call) ? 0 : 1), kCublasLt);
  }
  if (step.m <= kMostPanelTokens && has_panels(info, step)) {
    const Config best = gemm::choose(info, layout, call_of(step, step.m, true)).config;
    all.insert(all.begin() + 1, fmt::format("{}-{}", kPanels, best));
  }
  return all;
}

Launcher prepare(const DeviceInfo& info, const Step& step, const gemm::Layout& layout, const Config& config) {
  const auto layer = std::make_shared<const QuantizedLayer>(info, step, layout, config);
  return {layer->choice(), [layer](const Operands& operands, Stream stream) { layer->launch(operands, stream); },
          [layer](std::int64_t m) { return layer->workspace_bytes(m); }};
}

}  // namespace nibblebench::linear::cuda
