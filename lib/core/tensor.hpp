#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "nibblebench/core/dtype.hpp"
#include "nibblebench/core/float_formats.hpp"

namespace nibblebench {

/// A row-major matrix in someone else's memory, on the host or on a device. A vector is one row.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType dtype = DType::u8;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t stride = cols;  ///< Elements from one row to the next.

  template <class T>
  using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;

  template <class T>
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE Element<T>* row(std::int64_t index = 0) const {
    return reinterpret_cast<Element<T>*>(static_cast<Element<std::byte>*>(data) + index * stride * size_of(dtype));
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::int64_t size() const { return rows * cols; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE bool empty() const { return size() == 0; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE bool contiguous() const { return rows <= 1 || stride == cols; }

  /// From the first element to the end of the last, gaps between rows included.
  [[nodiscard]] std::size_t bytes() const {
    return empty() ? 0 : static_cast<std::size_t>(((rows - 1) * stride + cols) * size_of(dtype));
  }

  [[nodiscard]] BasicView slice_rows(std::int64_t first, std::int64_t count) const {
    return {row<std::byte>(first), dtype, count, cols, stride};
  }

  [[nodiscard]] BasicView slice_cols(std::int64_t first, std::int64_t count) const {
    return {row<std::byte>() + first * size_of(dtype), dtype, rows, count, stride};
  }

  template <std::same_as<const void> ConstVoid>
  NIBBLEBENCH_HOST_DEVICE operator BasicView<ConstVoid>() const {  // NOLINT(google-explicit-constructor): as a pointer
    return {data, dtype, rows, cols, stride};
  }
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

/// A view that shares the ownership of its memory. Copies are shallow.
struct Tensor : View {
  std::shared_ptr<const void> owner;

  Tensor() = default;
  Tensor(View view, std::shared_ptr<const void> memory_owner) : View(view), owner(std::move(memory_owner)) {}
};

using NamedTensors = std::map<std::string, Tensor>;

/// rows · cols · size_of(dtype). Throws InputError if a size is negative or the product overflows.
std::size_t checked_bytes(DType dtype, std::int64_t rows, std::int64_t cols);

/// Uninitialized host memory, aligned to 256 bytes. Throws OutOfMemory.
Tensor host_tensor(DType dtype, std::int64_t rows, std::int64_t cols);

/// Such as "f16 [16, 4096]".
std::string describe(ConstView view);

/// Throws InputError, naming the view, unless it has this type and shape, memory behind it, and rows that do not
/// overlap.
void require_shape(std::string_view name, ConstView view, DType dtype, std::int64_t rows, std::int64_t cols);

/// One element of any type, as a float.
NIBBLEBENCH_HOST_DEVICE inline float load(ConstView view, std::int64_t row, std::int64_t col) {
  switch (view.dtype) {
    case DType::f32:
      return view.row<float>(row)[col];
    case DType::f16:
      return float_from_f16(view.row<std::uint16_t>(row)[col]);
    case DType::bf16:
      return float_from_bf16(view.row<std::uint16_t>(row)[col]);
    case DType::e4m3:
      return float_from_e4m3(view.row<std::uint8_t>(row)[col]);
    case DType::i8:
      return view.row<std::int8_t>(row)[col];
    case DType::u8:
      return view.row<std::uint8_t>(row)[col];
    case DType::i16:
      return view.row<std::int16_t>(row)[col];
    case DType::i32:
      return static_cast<float>(view.row<std::int32_t>(row)[col]);
    case DType::i64:
      return static_cast<float>(view.row<std::int64_t>(row)[col]);
    default:
      return static_cast<float>(view.row<double>(row)[col]);
  }
}

/// Rounds a value into one element of a view of an activation type.
NIBBLEBENCH_HOST_DEVICE inline void store(View view, std::int64_t row, std::int64_t col, float value) {
  if (view.dtype == DType::f32) {
    view.row<float>(row)[col] = value;
  } else {
    view.row<std::uint16_t>(row)[col] = view.dtype == DType::f16 ? f16_from_float(value) : bf16_from_float(value);
  }
}

}  // namespace nibblebench
