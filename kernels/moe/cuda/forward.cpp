// Turns a call into its launches. Each after the first may start before the one before it has ended.
#include <climits>

#include "nibblebench/common/arguments.hpp"
#include "nibblebench/common/cuda/launch.hpp"
#include "nibblebench/device/cuda/context.hpp"
#include "nibblebench/gemm/cuda/launch.hpp"
#include "nibblebench/gemm/cuda/tensor_map.hpp"
#include "nibblebench/gemm/heuristics/grouped_tiling.hpp"
#include "nibblebench/moe/cuda/kernels.hpp"
#include "nibblebench/moe/cuda/plan.hpp"
#include "nibblebench/quantize/cuda/input_pass.hpp"

namespace nibblebench::moe::cuda {
namespace {

using gemm::Kernel;
using gemm::Tiling;

const void* kernel_for(const gemm::KernelKey& key) {
#if NIBBLEBENCH_HAS_SM90
  if (is_rs(key.tiling.kernel)) {
    return gemm::ask_shard<NIBBLEBENCH_SM90_SHARDS>(key, []<int Shard>() { return sm90_kernel<Shard>; });
  }
#endif
  return gemm::ask_shard<NIBBLEBENCH_SM80_SHARDS>(key, []<int Shard>() { return sm80_kernel<Shard>; });
}

struct ProductInput {
  ConstView values;
  gemm::TokenScales scales;
};

class Layer {
 public:
  Layer(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
        std::string_view config)
      : info_(info),
        layout_(layout),
        arguments_(arguments),
        stream_(stream),
        planner_(info, layout, {arguments.x.rows, arguments.topk_ids.cols}),
        tilings_(planner_.choose(config)),
        work_(planner_.workspace(arguments.workspace.data)),
        slots_{arguments.topk_ids, arguments.topk_weights, Divisor(static_cast<int>(arguments.topk_ids.cols)),
               static_cast<int>(arguments.first_expert), static_cast<int>(layout.experts)} {}

  void enqueue() {
    const bool quantizes = layout_.activations.quantized();
    const bool as_given = !quantizes && has_aligned_rows(arguments_.x) && arguments_.x.stride <= INT_MAX;
    const bool beside_pass = !as_given && !stream_.overlap;
    const ProductInput x = as_given ? ProductInput{arguments_.x} : stage(arguments_.x, work_.x);
    if (tilings_.sorted()) {
      launch_sort(
          {slots_, tilings_.entry_tokens(), work_.tokens.row<int>(), work_.rows.row<int>(), work_.row_count.row<int>(),
           work_.entry_count.row<int>(), work_.entries.row<gemm::ExpertRows>(), work_.stretch_counts.row<int>()},
          beside_pass, next_stream());
    }
    View inner = work_.inner;
    inner.cols = planner_.packing(true).tiles.channels();
    multiply(true, x, inner);
    const int* const written = tilings_.sorted() ? work_.row_count.row<int>() : nullptr;
    // The padding of the first product's channels gives zeros.
    const ProductInput h = quantizes ? stage(work_.inner.slice_cols(0, layout_.inner), work_.h, written)
                                     : ProductInput{work_.inner.slice_cols(0, round_up(layout_.inner, 8))};
    multiply(false, h, tilings_.sorted() ? work_.outputs : arguments_.y);
    if (tilings_.sorted()) launch_combine(slots_, work_.rows.row<int>(), work_.outputs, arguments_.y, next_stream());
  }

 private:
  Stream next_stream() {
    const Stream now = stream_;
    stream_.overlap = true;
    return now;
  }

  ProductInput stage(ConstView values, const Staged& to, const int* row_count = nullptr) {
    const View padded = to.values.slice_cols(0, round_up(values.cols, quant::cuda::kPassMultiple));
    quant::cuda::launch_input_pass({.x = values,
                                    .format = layout_.activations,
                                    .to = padded,
                                    .scales = to.scales.row<float>(),
                                    .group_stride = values.rows,
                                    .row_count = row_count},
                                   next_stream());
    return {padded, {to.scales.empty() ? nullptr : to.scales.row<float>(), 1, values.rows}};
  }

  void multiply(bool up, const ProductInput& x, View y) {
    const StackedProduct& product = up ? planner_.products().up : planner_.products().down;
    const Tiling& tiling = up ? tilings_.up : tilings_.down;
    const ConstView packed = arguments_.weights;
    gemm::Params params = gemm::cuda::params_of(
        product.layout, planner_.packing(up),
        {x.values, product.weights_in(packed), product.biases_in(packed), y, work_.fixup.data, x.scales});
    params.groups = {work_.entry_count.row<int>(), work_.entries.row<gemm::ExpertRows>(),
                     up ? work_.tokens.row<int>() : nullptr, up};
    params.epilogue.gates = up && layout_.gating.gated();
    params.epilogue.gating = layout_.gating;
    const void* const kernel = kernel_for(
        {planner_.packing(up).decoder, tiling, gemm::cuda::scales_sums(product.layout, planner_.packing(up), tiling)});
    if (tiling.kernel == Kernel::gemv) return launch_gemv(kernel, params, tiling);
    const gemm::TileOrder order{.band_tiles = Divisor(static_cast<int>(ceil_div(y.cols, tiling.channels))),
                                .height = Divisor(tilings_.entry_tokens())};
    if (is_rs(tiling.kernel)) return launch_ring(kernel, params, tiling, order, product.layout);
    const gemm::PartialLayout partials = partial_layout(tiling);
    const auto blocks =
        static_cast<unsigned>(planner_.most_entries(tilings_.entry_tokens()) * order.band_tiles.value());
    const gemm::Task task = planner_.task(up);
    const void* const addresses[] = {&params, &order, &partials};
    launch_kernel(
        kernel,
        {dim3(blocks), threads_of(tiling, task.decoder), static_cast<std::size_t>(shared_bytes_of(tiling, task))},
        next_stream(), addresses);
  }

  void launch_gemv(const void* kernel, const gemm::Params& params, const Tiling& tiling) {
    const bool up = params.groups.first_product;
    const dim3 grid(static_cast<unsigned>(params.y.rows),
                    static_cast<unsigned>(ceil_div(params.y.cols, tiling.channels)));
    gemm::RoutedGemv routed{slots_, Divisor(slot_warps(tiling, up, slots_.top_k.value()))};
    // A long first product would only evict the second's weights again.
    if (up && static_cast<std::int64_t>(params.tiles.bytes()) * params.y.rows < 4 * info_.cache_bytes) {
      const auto pitch = static_cast<std::int64_t>(planner_.packing(false).tiles.bytes());
      routed.next = gemm::NextProduct::of(
          reinterpret_cast<const std::uint8_t*>(planner_.products().down.weights_in(arguments_.weights)), pitch,
          std::min(pitch, info_.cache_bytes / 6 / params.y.rows), grid.y);
    }
    const void* const addresses[] = {&params, &routed};
    launch_kernel(kernel, {grid, 32 * tiling.k_slices}, next_stream(), addresses);
  }

  void launch_ring(const void* kernel, const gemm::Params& params, const Tiling& tiling, const gemm::TileOrder& order,
                   const gemm::Layout& stacked) {
    const gemm::Task task = planner_.task(params.groups.first_product);
    const int warpgroups =
        tiling.channels / gemm::kTileChannels / ring_shape(task.decoder, has_many_tokens(tiling)).tiles;
    gemm::HopperParams launch{.plan = {.tiling = tiling,
                                       .order = order,
                                       .schedule = {.k_tiles = Divisor(params.tiles.k_tiles)},
                                       .slice_warpgroups = Divisor(warpgroups),
                                       .staged_tokens = staged_tokens(tiling, task)},
                              .params = params};
    if (task.decoder.row_major)
      launch.weights_map = gemm::cuda::map_weight_tiles(gemm::cuda::row_major_weights(params, stacked));
    if (!params.groups.first_product && params.y.rows >= gemm::kStoredBoxRows) {
      launch.plan.maps_y = true;
      launch.y_maps[0] = gemm::cuda::map_boxes(params.y, gemm::kStoredBoxRows);
    }
    const void* const addresses[] = {&launch};
    launch_kernel(kernel,
                  {dim3(info_.processors), 128 * (warpgroups + 1), static_cast<std::size_t>(info_.shared_memory_bytes)},
                  next_stream(), addresses);
  }

  const DeviceInfo& info_;
  const Layout& layout_;
  const Arguments& arguments_;
  Stream stream_;
  Planner planner_;
  Tilings tilings_;
  Workspace work_;
  gemm::Slots slots_;
};

}  // namespace

void forward(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
             std::string_view config) {
  const ContextGuard context(stream.ordinal);
  Layer(info, layout, arguments, stream, config).enqueue();
}

}  // namespace nibblebench::moe::cuda
