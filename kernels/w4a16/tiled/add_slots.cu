#include <algorithm>

#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/w4a16/tiled/call.cuh"

namespace nibblebench::w4a16::tiled {
namespace {

constexpr int kThreads = 128;

/// Adds in the slots' order, with a batch of loads in flight: the time goes to their latency.
__device__ float4 sum_of_slots(const float* first, std::int64_t stride, int count) {
  constexpr int kBatch = 10;
  float4 sum{};
  for (int done = 0; done < count; done += kBatch) {
    float4 parts[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (done + i < count) parts[i] = __ldcg(reinterpret_cast<const float4*>(first + (done + i) * stride));
    }
#pragma unroll
    for (const float4& part : parts) sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
  }
  return sum;
}

/// Blocks along x take the striped tiles, and a thread takes four neighbouring outputs.
__global__ void __launch_bounds__(kThreads) add_slots_kernel(const Schedule schedule, const Call call) {
  release_next_kernel();
  const auto striped_tile = static_cast<int>(blockIdx.x);
  const auto element = static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * 4;
  const int row = element / schedule.tile.channels;
  const int token = schedule.first_token(schedule.whole_tiles + striped_tile) + row;
  const int channel = schedule.first_channel(schedule.whole_tiles + striped_tile) + element % schedule.tile.channels;
  const int first_slot = schedule.slot_of(striped_tile, 0);
  const int slots = schedule.slot_of(striped_tile, schedule.steps - 1) - first_slot + 1;
  await_previous_kernel();
  if (row >= schedule.tile.tokens || token >= call.m || channel >= call.n) return;
  const float4 biases = call.four_biases(channel);
  const float* first = call.slots + schedule.slot_offset(first_slot) + element;
  call.store_four(token, channel, sum_of_slots(first, schedule.slot_offset(1), slots), biases);
}

}  // namespace

void add_slots(const DeviceInfo& info, const Schedule& schedule, const Call& call, Stream stream) {
  if (schedule.stripes == 0) return;
  // It is then resident, with its addresses worked out, by the time the slots are written.
  stream.overlap = stream.overlap || info.use_hopper();
  const int threads_per_tile = std::min(schedule.tile.tokens, call.m) * schedule.tile.channels / 4;
  launch(add_slots_kernel, {dim3(schedule.striped_tiles, ceil_div(threads_per_tile, kThreads)), kThreads}, stream,
         schedule, call);
}

}  // namespace nibblebench::w4a16::tiled
