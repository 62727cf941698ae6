// The one quantized GEMM, y = activation(x·wᵀ + bias), for either device. The families are thin layers over it, and
// check the shapes of their own arguments. docs/gemm.md explains it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nibblebench/common/activation.hpp"
#include "nibblebench/common/gating.hpp"
#include "nibblebench/core/quantized.hpp"
#include "nibblebench/device/device.hpp"
#include "nibblebench/gemm/layout.hpp"

namespace nibblebench::gemm {

/// For weights that are not at hand. Its `prescale` is what such weights usually get.
Layout layout_for(const DeviceInfo& info, DType dtype, std::int64_t k, std::int64_t n, const Format& weights,
                  const Format& activations = {}, Sparsity sparsity = Sparsity::none);

/// For these weights, which are on the device. Under activation order it reads their groups, and waits for the stream.
/// Throws InputError if their tensors do not fit together.
Layout layout_for(const DeviceInfo& info, const quant::QuantizedView& weights, const Format& activations,
                  Stream stream);

/// Why the device has no kernel for the layout, or nothing when it has.
std::optional<std::string> refusal(const Layout& layout);

/// Throws InputError unless the layout is for this kind of device.
void require_device(const DeviceInfo& info, const Layout& layout);

std::size_t packed_bytes(const Layout& layout);

/// On a GPU, int8 or e4m3 weights for x of the same type are a plain matrix and its f32 scales, which a library can
/// read too. These are in bytes.
struct RowMajorParts {
  std::int64_t pitch = 0;
  std::size_t scales_at = 0;
};

RowMajorParts row_major_parts(const Layout& layout);

/// On a GPU, the packed weights as rows of bytes that kernels read from their starts. It has no address, and may be
/// empty.
ConstView tile_rows(const Layout& layout);

/// One of a layout's stacked matrices. In a gated layout `odd` has the rows that alternate with those of `even`.
struct Matrix {
  quant::QuantizedView even;
  quant::QuantizedView odd;
};

/// Fills `packed`, which has packed_bytes aligned to 16, and sets the layout's `prescale`. It may wait for the stream.
void pack(Layout& layout, std::span<const Matrix> matrices, View packed, Stream stream);

struct Packed {
  Layout layout;
  Tensor data;  ///< u8, one row.
};

/// Both steps for one matrix, into new memory. The result is good on any stream. Throws InputError for a refusal too.
/// With `odd` weights, of the same shape and format, the layout is gated. Neither may have tiles or an activation
/// order.
Packed pack(Device& device, const quant::QuantizedView& weights, const Format& activations = {},
            const quant::QuantizedView& odd = {});

/// Row-major weights have a second packing for Hopper, in panels of 128 bytes of every row. Memory streams those
/// faster, but only the kernel with A in registers reads them, which is the slower at many tokens.
bool has_panels(const DeviceInfo& info, const Layout& layout);

/// A copy in that packing, for calls that say `in_panels`. It is good on any stream.
Tensor into_panels(Device& device, const Packed& packed);

/// What, besides the layout, decides which kernel suits a call.
struct Call {
  std::int64_t m = 1;       ///< At least 1.
  bool after_pass = false;  ///< The kernel before it makes x.
  bool in_panels = false;
};

/// The settings that a tuner may try, the most promising first. They are accepted whatever the weights' values.
std::vector<std::string> configs(const DeviceInfo& info, const Layout& layout, const Call& call);

/// What runs, and how it computes.
struct Choice {
  std::string config;
  quant::Rounding rounding = quant::Rounding::none;  ///< Of the weights, before they are multiplied.
  bool fp8_sums = false;                             ///< fp8 tensor cores sum, which keep fewer bits than f32.
  std::string fallback;                              ///< What the GPU does for want of something quicker.
};

/// An empty config is chosen by rule. Throws InputError for one that is not legal.
Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config = {});

/// f32: one for each token, or with block FP8 for each token and 128 inputs.
struct TokenScales {
  const float* data = nullptr;
  std::int64_t token_stride = 1;  ///< Only block FP8 may have another.
  std::int64_t block_stride = 0;
};

struct Arguments {
  /// [M, K], with M at least 1. On a GPU it holds what Layout::input says; unless those are values it has aligned rows,
  /// which may be padded with zeros. On a CPU it holds values, in the layer's type or in f32; or, with
  /// `x_scales`, 8-bit integer codes less their zero, in f32.
  ConstView x;
  const void* weights = nullptr;
  ConstView bias;  ///< [1, N], or empty.
  View y;
  void* workspace = nullptr;  ///< Aligned to 16.
  TokenScales x_scales;
  Activation activation = Activation::none;
  bool after_pass = false;

  // Neither of these goes with block sparsity on a GPU, nor with the other.
  std::optional<Gating> gating;  ///< With a gate, for a gated layout. y is then [M, N / 2].
  ConstView residual;            ///< Added to y, which it may be.

  ConstView next_weights;  ///< With a gating: the `tile_rows` of the product that follows, which may start to load.
  bool in_panels = false;
};

/// What `multiply` needs for this x, or for fewer of its rows. Of x.data only the alignment counts, so it may be null.
std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, ConstView x);

/// Enqueues the product. Throws InputError, with nothing enqueued, for a config that is not legal.
void multiply(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
              std::string_view config = {});

/// The end of the epilogue as a pass of its own. `to` may be the residual, or `from` unless its columns alternate.
struct OutputPass {
  ConstView from;
  View to;
  Activation activation = Activation::none;
  std::optional<Gating> gating;
  ConstView residual;
  ConstView up;  ///< If empty, the gates and their up values alternate in `from`.
};

void finish(DeviceKind kind, const OutputPass& pass, Stream stream);

}  // namespace nibblebench::gemm
