#pragma once

#include <cstddef>
#include <cstdint>

#include "nibblebench/core/tensor.hpp"

namespace nibblebench {

/// Hands out the parts of a workspace, each aligned for any use.
class Partition {
 public:
  explicit Partition(void* workspace) : base_(static_cast<std::byte*>(workspace)) {}

  View take(DType dtype, std::int64_t rows, std::int64_t cols) {
    const View part{base_ == nullptr ? nullptr : base_ + bytes_, dtype, rows, cols};
    bytes_ += round_up(checked_bytes(dtype, rows, cols), std::size_t{256});
    return part;
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::byte* base_;
  std::size_t bytes_ = 0;
};

}  // namespace nibblebench
