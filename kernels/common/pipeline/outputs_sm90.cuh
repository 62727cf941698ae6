// The ways in which the Hopper kernel's sums leave its registers.
#pragma once

#include "nibblebench/common/cuda/wgmma_sm90.cuh"
#include "nibblebench/common/pipeline/epilogue.cuh"
#include "nibblebench/common/pipeline/ring_sm90.cuh"

namespace nibblebench::pipeline::hopper {

/// Which part of the tile a multiplying warp has.
struct Seat {
  int warp;
  int lane;
  int k_group;
  int first_block;

  [[nodiscard]] __device__ int strip() const { return warp % kStripsPerBlock; }

  /// The lane's pair of channels in the tile, for its b-th block.
  [[nodiscard]] __device__ int channel_pair(int b) const {
    return ((first_block + b) * kStripsPerBlock + strip()) * 8 + lane / 4;
  }
};

/// With K split over warps or blocks: every warp sends its sums to the block that owns their tokens, over the memory of
/// the ring, and the owner adds and stores them.
template <class F, class Sum, int Blocks, int TokenTiles>
__device__ inline void combine_and_store(const Sum (&sums)[Blocks][TokenTiles][4], const Ring& ring,
                                         std::uint8_t* partials, const typename F::Parameters& parameters,
                                         const View& y, const Plan& plan, const Job& job, const Seat& seat) {
  const PartialLayout& layout = plan.partials;
  const Divisor split = plan.schedule.split;
  const int threads = plan.row_groups.value() * plan.tiling.k_groups * sm90::kWarpgroupSize;
  const int rank = static_cast<int>(blockIdx.x) % split;
  const OutputShare share = output_share(y, job.first_channel, job.first_token, 8 * TokenTiles, rank, split);
  const int source = rank * plan.tiling.k_groups + seat.k_group;
  const int tokens = static_cast<int>(y.rows) - job.first_token;
  const auto for_each_quad = [&](const auto& visit) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      const int token_pair = 4 * tile + seat.lane % 4;
#pragma unroll
      for (int b = 0; b < Blocks; ++b) {
        if (2 * token_pair < tokens) visit(token_pair, seat.channel_pair(b), as_quad(sums[b][tile]));
      }
    }
  };

  if (split.value() == 1) {
    sm90::sync_threads(1, threads);
    for_each_quad([&](int token_pair, int channel_pair, float4 quad) {
      *reinterpret_cast<float4*>(partials + layout.offset(source, token_pair, channel_pair)) = quad;
    });
    sm90::sync_threads(1, threads);
  } else {
    const Barrier received = ring.partials_received();
    if (threadIdx.x == 0) {
      received.arrive_expecting(layout.sources * share.token_pairs * layout.channel_pairs.value() * 16);
    }
    sm90::sync_cluster();
    for_each_quad([&](int token_pair, int channel_pair, float4 quad) {
      sm90::send(ring.output() + layout.offset(source, token_pair / split, channel_pair), quad, received,
                 token_pair % split);
    });
    received.wait(0);
  }
  reduce_and_store<F, (TokenTiles < 8 ? 1 : 4)>(parameters, y, partials, layout, share, threads);
}

/// Writes a warpgroup's staged block itself, for a y that is too loosely aligned for the copy engine.
__device__ inline void store_staged_block(std::uint32_t block, const View& y, int first_token, int tokens,
                                          int first_channel, const Seat& seat) {
  const ColumnWriter writer(y, first_channel + 2 * seat.lane);
#pragma unroll 4
  for (int token = seat.strip(); token < tokens; token += kStripsPerBlock) {
    writer.store(first_token + token, load_shared<std::uint32_t>(block + sm90::swizzled_offset(token, 4 * seat.lane)));
  }
}

/// With all of K summed: each warpgroup lays its outputs out in shared memory, and the copy engine writes them while
/// the next tile is multiplied.
template <class F, class Sum, int Blocks, int TokenTiles>
__device__ inline void stage_and_store(const Sum (&sums)[Blocks][TokenTiles][4], const Ring& ring,
                                       const typename F::Parameters& parameters, const View& y,
                                       const CUtensorMap& y_map, const Plan& plan, const Job& job, const Seat& seat) {
  constexpr int kBlockBytes = 8 * TokenTiles * kBlockChannels * 2;
  const int barrier = 2 + seat.warp / kStripsPerBlock;
  const bool storer = threadIdx.x % sm90::kWarpgroupSize == 0;
  const std::uint32_t staged = ring.output() + seat.first_block * kBlockBytes;
  if (storer) sm90::await_store_reads();
  sm90::sync_threads(barrier, sm90::kWarpgroupSize);
#pragma unroll
  for (int b = 0; b < Blocks; ++b) {
    const typename F::Finish finish(parameters, job.first_channel + 2 * seat.channel_pair(b), static_cast<int>(y.cols));
#pragma unroll
    for (int second = 0; second < 2; ++second) {
      const int token = 2 * (seat.lane % 4);
      const std::uint32_t to =
          staged + b * kBlockBytes + sm90::swizzled_offset(token + second, 32 * seat.strip() + seat.lane / 4 * 4);
#pragma unroll
      for (int tile = 0; tile < TokenTiles; ++tile) {
        store_shared(to + tile * sm90::swizzled_offset(8, 0),
                     finish_pair<F>(finish, as_quad(sums[b][tile]), second, job.first_token + 8 * tile + token, y));
      }
    }
  }
  sm90::publish_shared_writes();
  sm90::sync_threads(barrier, sm90::kWarpgroupSize);
#pragma unroll 1
  for (int b = 0; b < Blocks; ++b) {
    const int channel = job.first_channel + (seat.first_block + b) * kBlockChannels;
    if (!plan.maps_y) {
      store_staged_block(staged + b * kBlockBytes, y, job.first_token, 8 * TokenTiles, channel, seat);
    } else if (storer) {
      sm90::store_box(y_map, job.first_token, channel, staged + b * kBlockBytes);
    }
  }
}

/// The same without shared memory. The warps then wait for their stores to be taken.
template <class F, class Sum, int Blocks, int TokenTiles>
__device__ inline void store_directly(const Sum (&sums)[Blocks][TokenTiles][4],
                                      const typename F::Parameters& parameters, const View& y, const Job& job,
                                      const Seat& seat) {
#pragma unroll
  for (int b = 0; b < Blocks; ++b) {
    store_strip<F>(sums[b], parameters, y, job.first_channel + 2 * seat.channel_pair(b), job.first_token);
  }
}

}  // namespace nibblebench::pipeline::hopper
