#pragma once

#include <cstdint>

#include "nibblebench/core/random.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench {

/// One hash per 8 bytes of a view. Their sum is its digest, so any device may add them in any order.
class DigestTerms {
 public:
  explicit DigestTerms(ConstView view)
      : view_(view),
        rows_(view.contiguous() ? 1 : view.rows),
        row_bytes_((view.contiguous() ? view.size() : view.cols) * size_of(view.dtype)),
        row_words_(ceil_div(row_bytes_, kWordBytes)) {}

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::int64_t size() const { return rows_ * row_words_; }

  NIBBLEBENCH_HOST_DEVICE std::uint64_t operator[](std::int64_t index) const {
    const std::int64_t row = rows_ == 1 ? 0 : index / row_words_;
    const std::int64_t offset = (index - row * row_words_) * kWordBytes;
    return random_bits(word_at(view_.row<std::uint8_t>(row) + offset, row_bytes_ - offset), index);
  }

 private:
  static constexpr std::int64_t kWordBytes = 8;

  NIBBLEBENCH_HOST_DEVICE static std::uint64_t word_at(const std::uint8_t* bytes, std::int64_t left) {
    if (left >= kWordBytes && reinterpret_cast<std::uintptr_t>(bytes) % kWordBytes == 0) {
      return *reinterpret_cast<const std::uint64_t*>(bytes);
    }
    std::uint64_t word = 0;
    for (int i = 0; i < kWordBytes && i < left; ++i) word |= std::uint64_t{bytes[i]} << (8 * i);
    return word;
  }

  ConstView view_;
  std::int64_t rows_;
  std::int64_t row_bytes_;
  std::int64_t row_words_;
};

}  // namespace nibblebench
