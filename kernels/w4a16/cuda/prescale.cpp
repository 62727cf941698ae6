#include "nibblebench/w4a16/cuda/prescale.hpp"

#include "nibblebench/common/for_each.hpp"

namespace nibblebench::w4a16::cuda {

int find_prescale(Device& device, const Int4View& weights) {
  const Tensor flags = device.allocate(DType::u8, 1, kLargestPrescale + 1);
  device.fill_bytes(flags, 0);
  for_each(device, weights.n(), weights.scales.cols, RuleOutPrescales{weights, flags.row<std::uint8_t>()});
  const Tensor ruled_out = device.download(flags);
  for (int e = 0; e <= kLargestPrescale; ++e) {
    if (ruled_out.row<std::uint8_t>()[e] == 0) return e;
  }
  return -1;
}

}  // namespace nibblebench::w4a16::cuda
