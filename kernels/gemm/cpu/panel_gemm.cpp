#include "nibblebench/gemm/cpu/panel_gemm.hpp"

#include <algorithm>
#include <array>

#include "nibblebench/common/cpu/simd_targets.hpp"
#include "nibblebench/gemm/cpu/activation.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/gemm/cpu/panel_gemm.cpp"
#include <hwy/foreach_target.h>

#include "nibblebench/common/cpu/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::simd::HWY_NAMESPACE {
namespace {

template <DType Type>
void widen_row_as(ConstView row, float* wide) {
  const auto* from = row.row<Stored<Type>>();
  std::int64_t col = 0;
  for (; col + kLanes <= row.cols; col += kLanes) {
    hn::StoreU(widen<Type>(hn::LoadU(StoredLanes<Type>(), from + col)), Floats(), wide + col);
  }
  for (; col < row.cols; ++col) wide[col] = load(row, 0, col);
}

void widen_row(ConstView row, float* wide) {
  if (row.dtype == DType::f16) return widen_row_as<DType::f16>(row, wide);
  if (row.dtype == DType::bf16) return widen_row_as<DType::bf16>(row, wide);
  widen_row_as<DType::f32>(row, wide);
}

template <DType Type>
void store_sums_as(const float* sums, const float* bias, View y) {
  for (std::int64_t token = 0; token < y.rows; ++token, sums += kTaskChannels) {
    std::int64_t col = 0;
    for (; col + kLanes <= y.cols; col += kLanes) {
      const Vector total = hn::Add(hn::LoadU(Floats(), sums + col), hn::LoadU(Floats(), bias + col));
      hn::StoreU(narrow<Type>(total), StoredLanes<Type>(), y.row<Stored<Type>>(token) + col);
    }
    for (; col < y.cols; ++col) store(y, token, col, sums[col] + bias[col]);
  }
}

void store_sums(const float* sums, ConstView bias, View y) {
  std::array<float, kTaskChannels> wide_bias{};
  if (!bias.empty()) widen_row(bias, wide_bias.data());
  if (y.dtype == DType::f16) return store_sums_as<DType::f16>(sums, wide_bias.data(), y);
  if (y.dtype == DType::bf16) return store_sums_as<DType::bf16>(sums, wide_bias.data(), y);
  store_sums_as<DType::f32>(sums, wide_bias.data(), y);
}

}  // namespace
}  // namespace nibblebench::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::simd {
namespace {

HWY_EXPORT(widen_row);
HWY_EXPORT(store_sums);

/// x is widened this many tokens at a time, which bounds the workspace.
constexpr std::int64_t kSlabTokens = std::int64_t{8} * kTaskTokens;

/// An odd number of cache lines, so that the rows of a tile fall in different cache sets.
constexpr std::int64_t wide_stride(std::int64_t k) { return round_up(k, 32) + 16; }

void widen_token(ConstView x, const InputOrder& inputs, float* wide, std::int64_t columns) {
  std::int64_t filled = 0;
  if (inputs.order != nullptr) {
    for (; filled < inputs.inputs; ++filled)
      wide[filled] = inputs.order[filled] < 0 ? 0 : load(x, 0, inputs.order[filled]);
  } else {
    const std::int64_t run = inputs.group == inputs.padded_group ? x.cols : inputs.group;
    for (std::int64_t first = 0, place = 0; first < x.cols; first += run, place += inputs.padded_group) {
      std::fill(wide + filled, wide + place, 0.0F);
      filled = place + std::min(run, x.cols - first);
      HWY_DYNAMIC_DISPATCH(widen_row)(x.slice_cols(first, filled - place), wide + place);
    }
  }
  std::fill(wide + filled, wide + columns, 0.0F);
}

ConstView widen_inputs(ConstView x, const Operands& operands, int threads) {
  const std::int64_t columns = operands.inputs.columns;
  const View wide{operands.workspace, DType::f32, x.rows, round_up(columns, kStep), wide_stride(columns)};
  const DType dtype = operands.narrowing.dtype;
  const View taken{wide.data, dtype, wide.rows, wide.cols, wide.stride * size_of(DType::f32) / size_of(dtype)};
  for_each_row(x, threads, [&](std::int64_t token) {
    widen_token(x.slice_rows(token, 1), operands.inputs, wide.row<float>(token), wide.cols);
    if (operands.narrowing.in_place) operands.narrowing.in_place(taken.slice_rows(token, 1));
  });
  return taken;
}

/// `sums` are those of y's rows from `first_token` on, and of the channels from `first_channel` on.
void finish_task(View sums, const Operands& operands, std::int64_t first_token, std::int64_t first_channel) {
  const Outputs& outputs = operands.outputs;
  const auto row = [&](std::int64_t token) { return std::span(sums.row<float>(token), sums.cols); };
  for (std::int64_t token = 0; operands.token_scales != nullptr && token < sums.rows; ++token) {
    const float scale = operands.token_scales[first_token + token];
    for (float& sum : row(token)) sum *= scale;
  }
  const ConstView bias = operands.bias.empty() ? ConstView() : operands.bias.slice_cols(first_channel, sums.cols);
  if (outputs.activation == Activation::none && !outputs.gating && outputs.residual.empty()) {
    const View y = outputs.y.slice_rows(first_token, sums.rows).slice_cols(first_channel, sums.cols);
    return HWY_DYNAMIC_DISPATCH(store_sums)(sums.row<float>(), bias, y);
  }
  if (!bias.empty()) HWY_DYNAMIC_DISPATCH(store_sums)(sums.row<float>(), bias, sums);
  for (std::int64_t token = 0; token < sums.rows; ++token)
    outputs.finish(row(token), first_token + token, first_channel);
}

void run_tasks(ConstView wide, const Operands& operands, std::int64_t first, const Schedule& schedule, int threads,
               const RunTask& run_task) {
  const std::int64_t n = operands.outputs.channels();
  const std::int64_t token_blocks = ceil_div(wide.rows, kTaskTokens);
  const std::int64_t tokens = ceil_div(wide.rows, token_blocks);
  const std::int64_t channels = schedule.channels;
  const std::int64_t channel_blocks = ceil_div(n, channels);
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (std::int64_t index = 0; index < token_blocks * channel_blocks; ++index) {
    const std::int64_t token = index / channel_blocks * tokens;
    const std::int64_t channel = index % channel_blocks * channels;
    alignas(64) std::array<float, std::size_t{kTaskTokens} * kTaskChannels> memory;
    const View sums{memory.data(), DType::f32, std::min(tokens, wide.rows - token), std::min(channels, n - channel),
                    kTaskChannels};
    std::fill_n(memory.begin(), sums.rows * kTaskChannels, 0.0F);
    run_task({wide.slice_rows(token, sums.rows), channel, round_up(sums.cols, kChannelMultiple), schedule.streamed,
              memory.data()});
    finish_task(sums, operands, first + token, channel);
  }
}

}  // namespace

void load_row(ConstView row, float* wide) { HWY_DYNAMIC_DISPATCH(widen_row)(row, wide); }

void store_row(const float* wide, View row) {
  for (std::int64_t first = 0; first < row.cols; first += kTaskChannels) {
    const View part = row.slice_cols(first, std::min<std::int64_t>(kTaskChannels, row.cols - first));
    HWY_DYNAMIC_DISPATCH(store_sums)(wide + first, {}, part);
  }
}

void Outputs::finish(std::span<float> sums, std::int64_t token, std::int64_t first_channel) const {
  if (gating) {
    sums = apply_gating(sums, *gating);
    first_channel /= 2;
  }
  if (activation != Activation::none) apply_activation(sums, activation);
  const auto part = [&](auto matrix) {
    return matrix.slice_rows(token, 1).slice_cols(first_channel, std::ssize(sums));
  };
  HWY_DYNAMIC_DISPATCH(store_sums)(sums.data(), residual.empty() ? residual : part(residual), part(y));
}

std::size_t panel_workspace_bytes(std::int64_t m, std::int64_t k) {
  return checked_bytes(DType::f32, std::min(m, kSlabTokens), wide_stride(k));
}

void panel_gemm(const Operands& operands, const Schedule& schedule, Stream stream, const RunTask& run_task) {
  const int threads = std::max(stream.threads, 1);
  for (std::int64_t first = 0; first < operands.x.rows; first += kSlabTokens) {
    const std::int64_t count = std::min(kSlabTokens, operands.x.rows - first);
    const ConstView wide = widen_inputs(operands.x.slice_rows(first, count), operands, threads);
    run_tasks(wide, operands, first, schedule, threads, run_task);
  }
}

}  // namespace nibblebench::simd
#endif
