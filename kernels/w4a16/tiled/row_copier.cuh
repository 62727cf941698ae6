// Rows of 256 bytes in shared memory, laid out for ldmatrix: one step of x, or of AWQ's codes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nibblebench/common/cuda/mma.cuh"

namespace nibblebench::w4a16::tiled {

constexpr int kRowBytes = 256;
constexpr int kChunkBytes = 16;
constexpr int kRowChunks = kRowBytes / kChunkBytes;

/// The XOR spreads the same chunk of eight rows over all banks.
__device__ inline std::uint32_t chunk_offset(int row, int chunk) {
  return row * kRowBytes + (chunk ^ (row & 7)) * kChunkBytes;
}

/// One thread's share of copying `Rows` rows of a matrix, step after step. Rows past its edge become zeros.
template <int Rows, int Threads>
class RowCopier {
 public:
  RowCopier() = default;

  /// `rows` is how many the matrix has from `corner` on.
  __device__ RowCopier(const void* corner, std::int64_t stride_bytes, int rows)
      : from_(static_cast<const std::byte*>(corner) + first_row() * stride_bytes + chunk() * kChunkBytes),
        pass_stride_(kRowsPerPass * stride_bytes),
        rows_below_(rows - first_row()) {}

  __device__ void copy_step(std::uint32_t to) {
#pragma unroll
    for (int pass = 0; pass < ceil_div(Rows, kRowsPerPass); ++pass) {
      const int row = first_row() + pass * kRowsPerPass;
      if (Rows % kRowsPerPass == 0 || row < Rows) {
        copy_async_16(to + chunk_offset(row, chunk()), from_ + pass * pass_stride_,
                      pass * kRowsPerPass < rows_below_ ? kChunkBytes : 0);
      }
    }
    from_ += kRowBytes;
  }

 private:
  static constexpr int kRowsPerPass = Threads / kRowChunks;

  __device__ static int first_row() { return static_cast<int>(threadIdx.x % Threads / kRowChunks); }
  __device__ static int chunk() { return static_cast<int>(threadIdx.x % kRowChunks); }

  const std::byte* from_;
  std::int64_t pass_stride_;
  int rows_below_;
};

}  // namespace nibblebench::w4a16::tiled
