// What the block-sparse kernels share.
#pragma once

#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/gemm/cuda/kernels.hpp"
#include "nibblebench/gemm/epilogue/store.cuh"
#include "nibblebench/gemm/formats/block_sparse.hpp"
#include "nibblebench/ptx/cp_async.cuh"
#include "nibblebench/ptx/mma.cuh"

namespace nibblebench::gemm::block_sparse {

/// One row of tiles; none for a row past the last. Its columns are read 32 at a time, well before they are needed.
class TileRow {
 public:
  __device__ TileRow(const Operands& operands, int row) {
    const bool present = row * kBlockSide < operands.y.cols;
    const int first = present ? operands.row_offsets[row] : 0;
    size_ = present ? operands.row_offsets[row + 1] - first : 0;
    columns_ = operands.columns + first;
    values_ = operands.values + std::int64_t{first} * kTileBytes;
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
  const auto words = ptx::ld_shared<uint4>(address);
  memcpy(a, &words, sizeof words);
}

/// Stores a warp's sums for 16 channels.
template <class T, int TokenTiles>
__device__ inline void store_warp_tile(const float (&acc)[TokenTiles][4], const Operands& operands, int first_channel,
                                       int first_token) {
  store_from_registers(acc, Epilogue<T>{operands.epilogue}, operands.y,
                       {first_channel, first_token, static_cast<int>(operands.y.rows)});
}

}  // namespace nibblebench::gemm::block_sparse
