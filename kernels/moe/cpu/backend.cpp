// On a CPU the active experts run one after another, each on all the threads, through the GEMM of a single matrix.
#include "nibblebench/moe/backend.hpp"

#include <algorithm>
#include <array>

#include "nibblebench/gemm/cpu/activation.hpp"
#include "nibblebench/gemm/cpu/panel_gemm.hpp"
#include "nibblebench/moe/slots.hpp"
#include "nibblebench/quantize/cpu/rows.hpp"

namespace nibblebench::moe::cpu {
namespace {

/// An expert's tokens run this many at a time, which bounds the f32 copies.
constexpr std::int64_t kMostRows = std::int64_t{4} * simd::kTaskTokens;
constexpr std::int64_t kRun = 256;

/// Leaves each expert's schedule to the number of its tokens.
constexpr std::string_view kByExpert = "by-expert";

struct Workspace {
  View inner;    ///< h, by sorted row.
  View outputs;  ///< The down product's, by sorted row.
  View starts;
  View slots;  ///< Of each sorted row.
  View rows;   ///< Of each slot, or −1.
  View staged;
  View sums;  ///< The first product's.
  View gemm;
  std::size_t bytes;
};

Workspace workspace_of(const DeviceInfo& info, const Layout& layout, const Products& products, const Call& call,
                       void* memory) {
  const std::int64_t rows = std::min(call.slots(), kMostRows);
  const auto scratch = [&](const gemm::Layout& product) {
    return static_cast<std::int64_t>(gemm::workspace_bytes(info, product, {nullptr, DType::f32, rows, product.k}));
  };
  Partition parts(memory);
  return {parts.take(layout.dtype, call.slots(), layout.inner),
          parts.take(layout.dtype, call.slots(), layout.hidden),
          parts.take(DType::i32, 1, layout.experts + 1),
          parts.take(DType::i32, 1, call.slots()),
          parts.take(DType::i32, 1, call.slots()),
          parts.take(DType::f32, rows, std::max(layout.hidden, layout.inner)),
          parts.take(DType::f32, rows, products.up.layout.n),
          parts.take(DType::u8, 1, std::max(scratch(products.up.layout), scratch(products.down.layout))),
          parts.bytes()};
}

class Layer {
 public:
  Layer(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
        std::string_view config)
      : info_(info),
        layout_(layout),
        arguments_(arguments),
        stream_(stream),
        config_(config == kByExpert ? "" : config),
        products_(products_of(info, layout)),
        work_(workspace_of(info, layout, products_, {arguments.x.rows, arguments.topk_ids.cols},
                           arguments.workspace.data)) {}

  void run() const {
    const std::span starts(work_.starts.row<std::int32_t>(), work_.starts.cols);
    auto* const slots = work_.slots.row<std::int32_t>();
    auto* const rows = work_.rows.row<std::int32_t>();
    sort_slots(arguments_.topk_ids, arguments_.first_expert, starts, slots);
    std::fill_n(rows, work_.rows.cols, -1);
    for (std::int32_t row = 0; row < starts.back(); ++row) rows[slots[row]] = row;
    for (std::int64_t expert = 0; expert < layout_.experts; ++expert) {
      for (std::int64_t first = starts[expert]; first < starts[expert + 1]; first += kMostRows) {
        run_expert(expert, first, std::min(kMostRows, starts[expert + 1] - first));
      }
    }
    simd::for_each_row(arguments_.y, stream_.threads, [&](std::int64_t token) { combine(token); });
  }

 private:
  void run_expert(std::int64_t expert, std::int64_t first, std::int64_t count) const {
    const View sums = work_.sums.slice_rows(0, count);
    const View inner = work_.inner.slice_rows(first, count);
    multiply(products_.up, expert, sums, [&](std::int64_t row) {
      return arguments_.x.slice_rows(work_.slots.row<std::int32_t>()[first + row] / arguments_.topk_ids.cols, 1);
    });
    simd::for_each_row(inner, stream_.threads, [&](std::int64_t row) {
      const std::span h = simd::apply_gating(std::span(sums.row<float>(row), sums.cols), layout_.gating);
      simd::store_row(h.data(), inner.slice_rows(row, 1));
    });
    multiply(products_.down, expert, work_.outputs.slice_rows(first, count),
             [&](std::int64_t row) { return inner.slice_rows(row, 1); });
  }

  template <class InputRow>
  void multiply(const StackedProduct& product, std::int64_t expert, View y, const InputRow& input_row) const {
    const View x = work_.staged.slice_rows(0, y.rows).slice_cols(0, product.layout.k);
    simd::for_each_row(x, stream_.threads, [&](std::int64_t row) {
      simd::load_row(input_row(row), x.row<float>(row));
      if (layout_.activations.quantized()) {
        quant::cpu::round_to_codes(std::span(x.row<float>(row), x.cols), layout_.activations, layout_.dtype);
      }
    });
    gemm::Layout one = product.layout;
    one.experts = 1;
    const ConstView biases = product.biases_in(arguments_.weights);
    gemm::multiply(info_, one,
                   {.x = x,
                    .weights = product.weights_in(arguments_.weights) + expert * gemm::packed_bytes(one),
                    .bias = biases.empty() ? ConstView() : biases.slice_rows(expert, 1).slice_cols(0, one.n),
                    .y = y,
                    .workspace = work_.gemm.data},
                   stream_, config_);
  }

  void combine(std::int64_t token) const {
    const std::int64_t top_k = arguments_.topk_ids.cols;
    for (std::int64_t first = 0; first < layout_.hidden; first += kRun) {
      const std::int64_t count = std::min(kRun, layout_.hidden - first);
      std::array<float, kRun> total{};
      std::array<float, kRun> part;
      for (std::int64_t j = 0; j < top_k; ++j) {
        const std::int32_t row = work_.rows.row<std::int32_t>()[token * top_k + j];
        if (row < 0) continue;
        simd::load_row(work_.outputs.slice_rows(row, 1).slice_cols(first, count), part.data());
        const float weight = arguments_.topk_weights.row<float>(token)[j];
        for (std::int64_t i = 0; i < count; ++i) total[i] += weight * part[i];
      }
      simd::store_row(total.data(), arguments_.y.slice_rows(token, 1).slice_cols(first, count));
    }
  }

  const DeviceInfo& info_;
  const Layout& layout_;
  const Arguments& arguments_;
  Stream stream_;
  std::string_view config_;
  Products products_;
  Workspace work_;
};

}  // namespace

std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, const Call& call) {
  return workspace_of(info, layout, products_of(info, layout), call, nullptr).bytes;
}

std::vector<std::string> configs(const DeviceInfo& info, const Layout& layout, const Call& call) {
  std::vector<std::string> all = gemm::configs(info, products_of(info, layout).up.layout, {call.m});
  all.emplace(all.begin(), kByExpert);
  return all;
}

Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config) {
  const Products products = products_of(info, layout);
  const bool by_expert = config.empty() || config == kByExpert;
  return {by_expert ? gemm::Choice{std::string(kByExpert)} : gemm::choose(info, products.up.layout, {call.m}, config),
          workspace_of(info, layout, products, call, nullptr).inner};
}

void forward(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
             std::string_view config) {
  cpu::choose(info, layout, {arguments.x.rows, arguments.topk_ids.cols}, config);  // It throws before any work.
  Layer(info, layout, arguments, stream, config).run();
}

}  // namespace nibblebench::moe::cpu
