// Turns a call into the launch of one kernel, with a copy of x before it where that is needed.
#include "nibblebench/common/arguments.hpp"
#include "nibblebench/common/cuda/launch.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/device/cuda/context.hpp"
#include "nibblebench/gemm/cuda/backend.hpp"
#include "nibblebench/gemm/cuda/kernels.hpp"
#include "nibblebench/gemm/cuda/launch.hpp"
#include "nibblebench/gemm/cuda/tensor_map.hpp"
#include "nibblebench/gemm/formats/block_sparse.hpp"
#include "nibblebench/gemm/heuristics/cost_model.hpp"

namespace nibblebench::gemm {

const void* kernel_for(const KernelKey& key) {
  if (!is_rs(key.tiling.kernel))
    return ask_shard<NIBBLEBENCH_SM80_SHARDS>(key, []<int Shard>() { return sm80_kernel<Shard>; });
#if NIBBLEBENCH_HAS_SM90
  return ask_shard<NIBBLEBENCH_SM90_SHARDS>(key, []<int Shard>() { return sm90_kernel<Shard>; });
#else
  return nullptr;
#endif
}

#if !NIBBLEBENCH_HAS_SM90
// Only a DeviceInfo that did not come from query_cuda can ask for these. The launch then fails.
const void* ss_kernel(Input /*input*/) { return nullptr; }

void block_sparse::launch_four_rows(const Operands& /*operands*/, Stream /*stream*/) {
  throw DeviceError("this build has no kernels for Hopper");
}
#endif

namespace cuda {
namespace {

bool has_aligned_outputs(const Params& params) {
  const View& y = params.y;
  const EpilogueParams& epilogue = params.epilogue;
  const std::int64_t columns = epilogue.gates ? y.cols / 2 : y.cols;
  return has_aligned_rows(y.slice_cols(0, columns)) &&
         has_aligned_rows({epilogue.residual, y.dtype, y.rows, columns, epilogue.residual_stride});
}

void launch_pair(const DeviceInfo& info, const Layout& layout, const Params& params, const LaunchShape& shape,
                 Stream stream) {
  const TileOrder order = tile_order(kPairTiling, params.y.rows, params.y.cols);
  const HopperParams launch{.x_map = map_boxes(params.x, kPairTiling.tokens / 2),
                            .weights_map = map_weight_rows(row_major_weights(params, layout)),
                            .plan = {.order = order, .aligned_y = has_aligned_outputs(params)},
                            .params = params};
  const int processors = info.cluster_processors[2] > 0 ? info.cluster_processors[2] : info.processors;
  const void* const arguments[] = {&launch};
  launch_kernel(ss_kernel(layout.input),
                {dim3(2 * std::min(order.count, processors / 2)), shape.threads, shape.shared_bytes, 2}, stream,
                arguments);
}

void launch_rs(const Task& task, const Layout& layout, const Params& params, const KernelKey& key, LaunchShape shape,
               bool in_panels, Stream stream) {
  const Tiling& tiling = key.tiling;
  const View& y = params.y;
  HopperParams launch{.plan = {.tiling = tiling,
                               .partials = partial_layout(tiling),
                               .slice_warpgroups = Divisor(tiling.channels / (warpgroup_tiles(tiling) * kTileChannels)),
                               .drains = drains_each_k_tile(tiling, task.decoder)},
                      .params = params};
  Plan& plan = launch.plan;
  plan.order = tile_order(tiling, y.rows, y.cols);
  plan.schedule = schedule_of(tiling, plan.order.count, params.tiles.k_tiles, task.info.processors);
  plan.box_tokens = static_cast<int>(std::min<std::int64_t>(y.rows, tiling.tokens));
  plan.last_first_token = static_cast<int>(y.rows) - plan.box_tokens;
  plan.aligned_y = has_aligned_outputs(params);
  plan.maps_y = is_persistent(tiling.kernel) && plan.aligned_y && params.epilogue.is_affine();
  launch.x_map = map_boxes(params.x, plan.box_tokens);
  if (plan.maps_y && plan.last_first_token > 0)
    launch.y_maps[0] = map_boxes(y.slice_rows(0, plan.last_first_token), tiling.tokens);
  if (plan.maps_y) launch.y_maps[1] = map_boxes(y, tiling.tokens);
  if (task.decoder.row_major) launch.weights_map = map_weight_tiles(row_major_weights(params, layout), in_panels);
  shape.grid = dim3(plan.schedule.blocks());
  shape.cluster = tiling.split;
  const void* const arguments[] = {&launch};
  launch_kernel(kernel_for(key), shape, stream, arguments);
}

/// Between two kernels memory would be idle for about a microsecond and a half.
void launch_gemv(const Task& task, const Params& params, const KernelKey& key, const LaunchShape& shape,
                 const TileOrder& order, ConstView next_weights, Stream stream) {
  constexpr std::int64_t kNextBytesPerProcessor = 48 << 10;
  const int runs = std::max(static_cast<int>(next_weights.rows), 1);
  const NextProduct next = NextProduct::of(
      next_weights.row<std::uint8_t>(), next_weights.stride,
      std::min(next_weights.cols, kNextBytesPerProcessor * task.info.processors / runs), order.count / runs);
  const Divisor next_runs(runs);
  const void* const addresses[] = {&params, &order, &next, &next_runs};
  launch_kernel(kernel_for(key), shape, stream, addresses);
}

void launch(const Task& task, const Layout& layout, const Params& params, const KernelKey& key,
            const Arguments& arguments, Stream stream) {
  const Tiling& tiling = key.tiling;
  LaunchShape shape{{}, threads_of(tiling, task.decoder), static_cast<std::size_t>(shared_bytes_of(tiling, task))};
  if (tiling.kernel == Kernel::pair) return launch_pair(task.info, layout, params, shape, stream);
  if (is_rs(tiling.kernel)) return launch_rs(task, layout, params, key, shape, arguments.in_panels, stream);
  const TileOrder order = tile_order(tiling, params.y.rows, params.y.cols);
  shape.grid = dim3(order.count);
  if (tiling.kernel == Kernel::gemv)
    return launch_gemv(task, params, key, shape, order, arguments.next_weights, stream);
  const PartialLayout partials = partial_layout(tiling);
  const void* const addresses[] = {&params, &order, &partials};
  launch_kernel(kernel_for(key), shape, stream, addresses);
}

/// Returns the copy. The product's weights may then load while it is made.
ConstView copy_x(const Layout& layout, const Arguments& arguments, const std::int32_t* order, std::size_t offset,
                 Stream& stream) {
  const View copy{static_cast<std::byte*>(arguments.workspace) + offset, arguments.x.dtype, arguments.x.rows,
                  round_up(layout.packed_k, 64)};
  launch_gather(arguments.x, order, layout.packed_k, copy, stream);
  stream.overlap = true;
  return copy;
}

void multiply_block_sparse(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
                           std::string_view config) {
  const std::string kernel = block_sparse::choose(info, layout, arguments.x.rows, config);
  const block_sparse::Sections sections(layout);
  const auto* bytes = static_cast<const std::uint8_t*>(arguments.weights);
  const block_sparse::Operands operands{
      gathered_columns(layout, arguments.x) > 0 ? copy_x(layout, arguments, nullptr, 0, stream) : arguments.x,
      reinterpret_cast<const std::int32_t*>(bytes + sections.offsets_at),
      reinterpret_cast<const std::int32_t*>(bytes + sections.columns_at),
      bytes,
      arguments.y,
      {.bias = arguments.bias.empty() ? nullptr : arguments.bias.data,
       .dtype = layout.dtype,
       .activation = arguments.activation}};
  if (kernel == block_sparse::kGemv) return launch_gemv(operands, stream);
  kernel == block_sparse::kFourRows ? launch_four_rows(operands, stream) : launch_one_row(info, operands, stream);
}

}  // namespace

void multiply(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, const std::int32_t* order,
              Stream stream, std::string_view config) {
  const ContextGuard context(stream.ordinal);
  if (layout.sparsity == Sparsity::block) return multiply_block_sparse(info, layout, arguments, stream, config);
  const Packing packing = packing_of(layout);
  const Call call{arguments.x.rows, arguments.after_pass, arguments.in_panels};
  const Task task = task_of(info, layout, packing, call);
  const Tiling tiling = tiling_for(task, layout, call, config);

  Arguments product = arguments;
  if (gathered_columns(layout, arguments.x) > 0) {
    product.x = copy_x(layout, arguments, order, fixup_bytes(info, task.m), stream);
  } else if (arguments.x.stride % 64 != 0 && CostModel(task).copies_ragged_rows(tiling)) {
    product.x = copy_x(layout, arguments, order, used_fixup_bytes(tiling, info), stream);
  }
  launch(task, layout, params_of(layout, packing, product),
         {packing.decoder, tiling, scales_sums(layout, packing, tiling)}, arguments, stream);
}

}  // namespace cuda
}  // namespace nibblebench::gemm
