#include "nibblebench/common/pipeline/mma_kernel.cuh"
#include "nibblebench/linear/cuda/half_formats.cuh"
#include "nibblebench/linear/cuda/int8_formats.cuh"

namespace nibblebench::linear::cuda {

void launch_mma(const Call& call, Stream stream) {
  const Packing& packing = call.packing;
  const auto launch_as = [&]<class F>(F) {
    pipeline::launch_mma<F>(call.operands, call.parameters, call.tiling, stream);
  };
  const auto launch_in = [&]<class T>(T) {
    if (packing.decoder == Decoder::ragged) return with_stream_format<T, Decoder::ragged>(packing, launch_as);
    with_half_format<T>(packing, launch_as);
  };
  if (packing.operand_type == DType::i8) return with_int8_format(packing, launch_as);
  packing.operand_type == DType::f16 ? launch_in(__half()) : launch_in(__nv_bfloat16());
}

}  // namespace nibblebench::linear::cuda
