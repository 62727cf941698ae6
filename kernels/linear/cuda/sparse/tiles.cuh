// What the block-sparse kernels share.
#pragma once

#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/common/pipeline/epilogue.cuh"
#include "nibblebench/linear/cuda/finish.cuh"
#include "nibblebench/linear/cuda/sparse/kernels.hpp"
#include "nibblebench/linear/cuda/sparse/tile_packing.hpp"

namespace nibblebench::linear::cuda::sparse {

/// One row of tiles; none for a row past the last. Its columns are read 32 at a time, well before they are needed.
class TileRow {
 public:
  __device__ TileRow(const TileCall& call, int row) {
    const bool present = row * kBlockSide < call.y.cols;
    const int first = present ? call.row_offsets[row] : 0;
    size_ = present ? call.row_offsets[row + 1] - first : 0;
    columns_ = call.columns + first;
    values_ = call.values + std::int64_t{first} * kTileBytes;
    next_ = fetch(0);
  }

  [[nodiscard]] __device__ int size() const { return size_; }
  [[nodiscard]] __device__ const std::uint8_t* values(int tile) const {
    return values_ + std::int64_t{tile} * kTileBytes;
  }

  /// For each tile in turn, by the whole warp. Past the last it is −1.
  __device__ int take_column(int tile) {
    if (tile % kWarpSize == 0) {
      current_ = next_;
      next_ = fetch(tile + kWarpSize);
    }
    return __shfl_sync(~0U, current_, tile % kWarpSize);
  }

 private:
  [[nodiscard]] __device__ int fetch(int first) const {
    const int tile = first + static_cast<int>(threadIdx.x % kWarpSize);
    return tile < size_ ? columns_[tile] : -1;
  }

  const std::int32_t* columns_;
  const std::uint8_t* values_;
  int size_;
  int next_;
  int current_ = 0;
};

__device__ inline void load_fragment(std::uint32_t (&a)[4], std::uint32_t address) {
  const auto words = load_shared<uint4>(address);
  memcpy(a, &words, sizeof words);
}

template <class T>
struct Output {
  using Parameters = sparse::Parameters;
  using Finish = cuda::Finish<T>;
};

/// Stores a warp's sums for 16 channels.
template <class T, int TokenTiles>
__device__ inline void store_strip(const float (&sums)[TokenTiles][4], const TileCall& call, int first_channel,
                                   int first_token) {
  const int channel = first_channel + static_cast<int>(threadIdx.x % kWarpSize) / 4 * 2;
  pipeline::store_strip<Output<T>>(sums, call.parameters, call.y, channel, first_token);
}

}  // namespace nibblebench::linear::cuda::sparse
