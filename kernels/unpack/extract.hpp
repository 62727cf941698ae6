// The one kernel of the family: it copies bit fields of every byte into planes.
#pragma once

#include <cstdint>

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench::unpack {

/// Adjacent fields of a byte.
struct Fields {
  int count = 1;  ///< 1, 2 or 4.
  int width = 8;
  int first_bit = 0;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int shift(int field) const { return first_bit + field * width; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint8_t mask() const { return (1U << width) - 1; }
};

/// Rows that follow each other without a gap have been joined into one.
struct Extraction {
  const std::uint8_t* from;
  std::uint8_t* to;
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t from_stride;
  std::int64_t to_stride;
  std::int64_t plane_stride;
  Fields fields;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE const std::uint8_t* source(std::int64_t row) const {
    return from + row * from_stride;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint8_t* destination(int field, std::int64_t row) const {
    return to + field * plane_stride + row * to_stride;
  }
};

/// Field i of `from` [R, C] goes to rows [i·R, (i + 1)·R) of `to`. Throws InputError if the views do not fit.
void extract(DeviceKind device, ConstView from, Fields fields, View to, Stream stream);

/// Throws InputError unless `bits` is 2 or 4.
Fields fields_of(int bits);

void extract_on_cpu(const Extraction& job, Stream stream);
void extract_on_cuda(const Extraction& job, Stream stream);

}  // namespace nibblebench::unpack
