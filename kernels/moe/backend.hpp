// Each device's side of the layer. Layouts and arguments reach them validated, and with at least one token.
#pragma once

#include "nibblebench/common/partition.hpp"
#include "nibblebench/gemm/gemm.hpp"
#include "nibblebench/moe/moe.hpp"

namespace nibblebench::moe {

/// One of the two products: its stacked matrices and its biases, and where they lie in the packed bytes.
struct StackedProduct {
  gemm::Layout layout;
  std::size_t weights_at = 0;
  std::size_t biases_at = 0;
  View biases;  ///< [experts, N padded to whole tiles], with no address. Empty without biases.

  [[nodiscard]] const std::byte* weights_in(ConstView packed) const { return packed.row<std::byte>() + weights_at; }

  [[nodiscard]] ConstView biases_in(ConstView packed) const {
    return {packed.row<std::byte>() + biases_at, biases.dtype, biases.rows, biases.cols};
  }
};

struct Products {
  StackedProduct up;  ///< With the gate's rows between its own.
  StackedProduct down;
  std::size_t bytes = 0;
};

Products products_of(const DeviceInfo& info, const Layout& layout);

/// A slot is a place in topk_ids: token · top_k + j.
struct Call {
  std::int64_t m = 1;
  std::int64_t top_k = 1;

  [[nodiscard]] std::int64_t slots() const { return m * top_k; }
};

/// What runs, how it computes, and what it leaves in the workspace.
struct Choice : gemm::Choice {
  View inner;  ///< h, with a row for each slot. It starts the workspace.
  /// The rows are this rank's slots by expert, and then in order. Otherwise they are all in order.
  bool sorted = true;
  quant::Rounding down_rounding = rounding;  ///< The two products may have different decoders.
};

/// An empty config is chosen by rule. Throws InputError for one that is not legal.
Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config);

namespace cpu {

std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, const Call& call);
std::vector<std::string> configs(const DeviceInfo& info, const Layout& layout, const Call& call);
Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config);
void forward(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
             std::string_view config);

}  // namespace cpu

/// All but the last are host code, which every build has.
namespace cuda {

std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, const Call& call);
std::vector<std::string> configs(const DeviceInfo& info, const Layout& layout, const Call& call);
Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config);
void forward(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
             std::string_view config);

}  // namespace cuda
}  // namespace nibblebench::moe
