#include "nibblebench/gemm/cuda/tensor_map.hpp"

#include <array>
#include <initializer_list>

#include "nibblebench/device/cuda/context.hpp"

namespace nibblebench::gemm::cuda {
namespace {

constexpr int kBoxColumns = 64;

struct Axis {
  std::int64_t size;
  std::int64_t box;
  std::int64_t bytes_apart;
};

/// `outer` starts with the axis next to the columns, which are 16 bits each.
CUtensorMap encode(const void* data, std::int64_t columns, std::initializer_list<Axis> outer) {
  static const auto function =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(driver_function("cuTensorMapEncodeTiled"));
  std::array<cuuint64_t, 5> sizes{static_cast<cuuint64_t>(columns)};
  std::array<cuuint64_t, 4> strides{};
  std::array<cuuint32_t, 5> box{kBoxColumns};
  const std::array<cuuint32_t, 5> every_element{1, 1, 1, 1, 1};
  cuuint32_t rank = 1;
  for (const Axis& axis : outer) {
    strides[rank - 1] = axis.bytes_apart;
    sizes[rank] = axis.size;
    box[rank++] = static_cast<cuuint32_t>(axis.box);
  }
  CUtensorMap map;
  check_driver(
      function(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, const_cast<void*>(data), sizes.data(), strides.data(),
               box.data(), every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describing a matrix to the TMA");
  return map;
}

}  // namespace

CUtensorMap map_boxes(ConstView matrix, int box_rows) {
  const std::int64_t pitch = 2 * (matrix.rows > 1 ? matrix.stride : round_up(matrix.cols, 8));
  return encode(matrix.data, matrix.cols, {{matrix.rows, box_rows, pitch}});
}

CUtensorMap map_weight_tiles(ConstView weights, bool in_panels) {
  const std::int64_t pitch = in_panels ? 128 : weights.stride;
  return encode(weights.data, kBoxColumns,
                {{8, 8, 2 * pitch},
                 {2, 2, pitch},
                 {weights.rows / 16, 4, 16 * pitch},
                 {weights.cols / 128, 2, in_panels ? 128 * weights.rows : 128}});
}

CUtensorMap map_weight_rows(ConstView weights) {
  const std::int64_t pitch = weights.stride;
  return encode(weights.data, weights.cols / 2,
                {{2, 2, pitch}, {4, 4, 8 * pitch}, {4, 4, 2 * pitch}, {weights.rows / 32, 4, 32 * pitch}});
}

}  // namespace nibblebench::gemm::cuda
