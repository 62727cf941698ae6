// One or two tokens. A block owns 16 channels and its warps split K, so their sums meet in shared memory.
// Weights go from memory straight to registers, a run of 32 inputs to a lane.
//
// The tensor core still does the multiplying, as it sums in f32 at no cost. Its eight columns are two tokens times
// the four octets of a run, so a lane needs only 16 bytes of x for a group. Each octet of weights is multiplied
// into sums of its own, of which only the columns of the same octet are kept.
#pragma once

#include "nibblebench/w4a16/awq/plan.hpp"
#include "nibblebench/w4a16/awq/strip.cuh"

namespace nibblebench::w4a16::awq {

/// What lane 4g + t needs of one group.
struct GemvStep {
  uint4 upper;              ///< Run t of channel g.
  uint4 lower;              ///< Run t of channel g + 8.
  uint4 x;                  ///< Of token g / 4, octet g % 4 of run t.
  std::uint32_t parameter;  ///< By t: the upper scale, the lower scale, the upper offset or the lower offset.
};

/// A warp's loads: every `Warps`-th group, so that a block reads neighbouring memory.
template <int Warps>
class GemvLoader {
 public:
  /// Nothing is in flight until this is done, and unsigned indices make it a third shorter.
  __device__ GemvLoader(const tiled::Call& call, const Sections& sections, unsigned group) : parameter_stride_(call.n) {
    const unsigned g = threadIdx.x % kWarpSize / 4;
    const unsigned t = threadIdx.x % 4;
    const unsigned upper = blockIdx.x * kGemvChannels + g;
    const unsigned lower = static_cast<int>(blockIdx.x * kGemvChannels + 8) < call.n ? upper + 8 : upper;
    const unsigned first_chunk = group * tiled::kRowChunks;
    const uint4* runs = reinterpret_cast<const uint4*>(call.weights) + (first_chunk + run_of(g, t));
    const unsigned row_chunks = call.groups * tiled::kRowChunks;
    upper_ = runs + std::uint64_t{upper / kRowChannels} * row_chunks;
    lower_ = runs + std::uint64_t{lower / kRowChannels} * row_chunks;
    parameter_ = reinterpret_cast<const std::uint16_t*>(call.weights + (t < 2 ? sections.scales : sections.offsets)) +
                 (std::uint64_t{group} * parameter_stride_ + (t % 2 == 0 ? upper : lower));
    const __half* token = g >= 4 && call.m > 1 ? call.x + call.x_stride : call.x;
    x_ = reinterpret_cast<const uint4*>(token) + (first_chunk + t * 4 + g % 4);
  }

  __device__ void load_weights(GemvStep& step, int ahead) const {
    step.upper = load_streaming(upper_ + ahead * kChunkStride);
    step.lower = load_streaming(lower_ + ahead * kChunkStride);
    step.parameter = __ldg(parameter_ + std::uint64_t{parameter_stride_} * (ahead * Warps));
  }

  __device__ void prefetch(int ahead) const {
    asm volatile("prefetch.global.L2 [%0];" ::"l"((threadIdx.x % 2 ? upper_ : lower_) + ahead * kChunkStride));
    asm volatile("prefetch.global.L2 [%0];" ::"l"(parameter_ + std::uint64_t{parameter_stride_} * (ahead * Warps)));
  }

  __device__ void load_x(GemvStep& step, int ahead) const { step.x = __ldca(x_ + ahead * kChunkStride); }

  __device__ void advance(int steps) {
    upper_ += steps * kChunkStride;
    lower_ += steps * kChunkStride;
    x_ += steps * kChunkStride;
    parameter_ += std::uint64_t{parameter_stride_} * (steps * Warps);
  }

  static constexpr int kChunkStride = Warps * tiled::kRowChunks;

  const uint4* upper_;
  const uint4* lower_;
  const uint4* x_;
  const std::uint16_t* parameter_;
  unsigned parameter_stride_;
};

class GemvSums {
 public:
  __device__ void add_step(const GemvStep& step, bool integer_zero) {
    const std::uint32_t parameters = __byte_perm(step.parameter, __shfl_down_sync(~0U, step.parameter, 2), 0x5410);
    add_step(step, __shfl_sync(~0U, parameters, 0, 4), __shfl_sync(~0U, parameters, 1, 4), integer_zero);
  }
  __device__ void add_step(const GemvStep& step, uint32_t a, uint32_t b, bool integer_zero) {
    const Int4Group<__half> upper(a, integer_zero);
    const Int4Group<__half> lower(b, integer_zero);
    add_words({step.upper.x, step.upper.y}, {step.lower.x, step.lower.y}, {step.x.x, step.x.y}, upper, lower);
    add_words({step.upper.z, step.upper.w}, {step.lower.z, step.lower.w}, {step.x.z, step.x.w}, upper, lower);
  }

  /// In lane 4g + t, the warp's sum for token t / 2 and channel g + 8·(t % 2).
  [[nodiscard]] __device__ float total() const {
    const bool odd = threadIdx.x % 2 == 1;
    const float upper = sums_[0] + sums_[1];
    const float lower = sums_[2] + sums_[3];
    return (odd ? lower : upper) + __shfl_xor_sync(~0U, odd ? upper : lower, 1);
  }

 private:
  __device__ void add_words(uint2 upper_words, uint2 lower_words, uint2 x, const Int4Group<__half>& upper,
                            const Int4Group<__half>& lower) {
    add_octet<0>(upper_words, lower_words, x, upper, lower);
    add_octet<1>(upper_words, lower_words, x, upper, lower);
    add_octet<2>(upper_words, lower_words, x, upper, lower);
    add_octet<3>(upper_words, lower_words, x, upper, lower);
  }

  template <int Octet>
  __device__ void add_octet(uint2 upper_words, uint2 lower_words, uint2 x, const Int4Group<__half>& upper,
                            const Int4Group<__half>& lower) {
    const std::uint32_t weights[4] = {upper.decode_pair<Octet>(upper_words.x), lower.decode_pair<Octet>(lower_words.x),
                                      upper.decode_pair<Octet>(upper_words.y), lower.decode_pair<Octet>(lower_words.y)};
    const bool has_octet = threadIdx.x / 4 % 4 == Octet;
    mma_16x8x16<__half>(sums_, weights, has_octet ? x.x : 0, has_octet ? x.y : 0);
  }

  float sums_[4] = {};
};

/// Adds the warps' totals in their order, and stores y.
template <int Warps>
__device__ void store_totals(const tiled::Call& call, int first_channel, float total) {
  __shared__ float totals[Warps][kWarpSize];
  const int lane = tiled::lane_index();
  totals[tiled::warp_index()][lane] = total;
  __syncthreads();
  const int token = lane % 4 / 2;
  const int channel = first_channel + lane / 4 + lane % 2 * 8;
  if (tiled::warp_index() > 0 || token >= call.m || channel >= call.n) return;
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < Warps; ++warp) sum += totals[warp][lane];
  call.y[token * call.y_stride + channel] = __float2half_rn(sum + call.bias_at(channel));
}

template <int Warps, int Depth, int Resident, int Prefetch>
__global__ void __launch_bounds__(Warps* kWarpSize, Resident / Warps)
    gemv_kernel(const tiled::Call call, const Sections sections) {
  release_next_kernel();
  const unsigned warp = __shfl_sync(~0U, threadIdx.x / kWarpSize, 0);  // so that the compiler knows it is uniform
  const auto steps = static_cast<int>((call.groups + (Warps - 1) - warp) / Warps);
  GemvLoader<Warps> loader(call, sections, warp);
  GemvStep ring[Depth] = {};
#pragma unroll
  for (int i = 0; i < Depth; ++i) {
    if (i < steps) loader.load_weights(ring[i], i);
  }
  await_previous_kernel();
#pragma unroll
  for (int i = 0; i < Depth; ++i) {
    if (i < steps) loader.load_x(ring[i], i);
  }
#pragma unroll
  for (int i = Depth; i < Depth + Prefetch; ++i) {
    if (i < steps) loader.prefetch(i);
  }

  GemvSums sums;
#pragma unroll 1
  for (int left = steps; left > 0; left -= Depth) {
    loader.advance(Depth);
#pragma unroll
    for (int i = 0; i < Depth; ++i) {
      if (i >= left) break;
      sums.add_step(ring[i], call.integer_zero);
      if (i + Depth < left) {
        loader.load_weights(ring[i], i);
        loader.load_x(ring[i], i);
      }
      if (Prefetch > 0 && i + Depth + Prefetch < left) loader.prefetch(i + Prefetch);
    }
  }
  store_totals<Warps>(call, static_cast<int>(blockIdx.x) * kGemvChannels, sums.total());
}

}  // namespace nibblebench::w4a16::awq
