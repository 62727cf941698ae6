#include "nibblebench/core/tensor.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "nibblebench/core/errors.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace nibblebench {

std::size_t checked_bytes(DType dtype, std::int64_t rows, std::int64_t cols) {
  std::int64_t bytes = 0;
  if (rows < 0 || cols < 0 || __builtin_mul_overflow(rows, cols, &bytes) ||
      __builtin_mul_overflow(bytes, size_of(dtype), &bytes)) {
    throw InputError(fmt::format("no tensor can have the shape [{}, {}]", rows, cols));
  }
  return static_cast<std::size_t>(bytes);
}

Tensor host_tensor(DType dtype, std::int64_t rows, std::int64_t cols) {
  constexpr std::int64_t kHugePage = 2 << 20;
  const std::size_t bytes = std::max<std::size_t>(checked_bytes(dtype, rows, cols), 1);
  const std::int64_t alignment = bytes >= kHugePage ? kHugePage : 256;
  void* data = std::aligned_alloc(alignment, round_up(bytes, alignment));
  if (data == nullptr) throw OutOfMemory(fmt::format("out of host memory: could not allocate {} bytes", bytes));
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(static_cast<char*>(data) + bytes, round_up(bytes, alignment) - bytes);
#endif
#ifdef MADV_HUGEPAGE
  // With small pages a streaming kernel would be timed on its TLB misses.
  if (alignment == kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return {{data, dtype, rows, cols}, std::shared_ptr<void>(data, std::free)};
}

std::string describe(ConstView view) { return fmt::format("{} [{}, {}]", name_of(view.dtype), view.rows, view.cols); }

void require_shape(std::string_view name, ConstView view, DType dtype, std::int64_t rows, std::int64_t cols) {
  if (view.dtype != dtype || view.rows != rows || view.cols != cols || rows < 0 || cols < 0) {
    throw InputError(
        fmt::format("{} is {}, but must be {}", name, describe(view), describe({nullptr, dtype, rows, cols})));
  }
  if (view.empty()) return;
  if (view.data == nullptr) throw InputError(fmt::format("{} is a null pointer", name));
  if (reinterpret_cast<std::uintptr_t>(view.data) % size_of(dtype) != 0) {
    throw InputError(fmt::format("{} is not aligned to its {}-byte elements", name, size_of(dtype)));
  }
  if (rows > 1 && view.stride < cols) {
    throw InputError(fmt::format("{} has a row stride of {}, less than its {} columns", name, view.stride, cols));
  }
}

}  // namespace nibblebench
