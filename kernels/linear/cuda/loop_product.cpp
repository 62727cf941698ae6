#include "nibblebench/linear/cuda/loop_product.hpp"

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/common/pipeline/choose.hpp"
#include "nibblebench/linear/cuda/kernels.hpp"
#include "nibblebench/linear/cuda/loop_layer.hpp"
#include "nibblebench/linear/cuda/packers.hpp"

namespace nibblebench::linear::cuda {
namespace {

// For a warp's quarter of a step, loads included.
double decode_instructions(const Packing& packing) {
  switch (packing.decoder) {
    case Decoder::int8_as_is:
      return 2;
    case Decoder::int4_to_int8:
      return 13;
    case Decoder::int8:
      return 17;
    case Decoder::qqq:
      return 66;
    case Decoder::stream:
      return packing.unrounded ? 66 : 50;
    case Decoder::ragged:
      return 130;
    default:
      return packing.folded ? 20 : 29;
  }
}

Parameters decoding_parameters(const Packing& packing) {
  constexpr std::uint32_t kZeroAndNoShift = 0x7632;
  constexpr std::uint32_t kFixedZeroAndShift = 0x3254;
  const auto fixed_zero = static_cast<float>(1 << (packing.bits - 1));
  Parameters parameters{
      .bits = packing.bits,
      .sets = packing.sets,
      .group = Divisor(std::max(packing.group, 1)),
      .offset_selector = packing.has_shifts ? kFixedZeroAndShift : kZeroAndNoShift,
      .fixed_offsets = half_bits(packing.operand_type, -fixed_zero * centred_unit(packing.operand_type))};
  for (int slice = 0; slice < kRunSlices; ++slice) {
    parameters.set_offsets.at(slice) = slice * packing.sets / kRunSlices * set_bytes(packing.decoder);
    parameters.stream_offsets.at(slice) =
        word_offset(2, 0, static_cast<int>(StreamCodes::first_word(packing.bits, slice)));
  }
  return parameters;
}

// A problem's packing, and the device as the main loop is to see it.
struct Plan {
  Packing packing;
  DeviceInfo info;
  std::int64_t m;

  Plan(const DeviceInfo& device, const Problem& problem)
      : packing(packing_of(problem.recipe.weights, problem.activations(), problem.dtype, problem.n, problem.k)),
        info(device),
        m(problem.m) {
    // Their look-ups take far longer than the multiplies, so Hopper's would gain little.
    if (packing.decoder == Decoder::ragged) info.portable = true;
  }

  [[nodiscard]] pipeline::Task task() const {
    return {info,
            m,
            packing.blocks,
            {.decode_instructions = decode_instructions(packing),
             .most_groups = most_groups(packing.decoder, packing.unrounded),
             .widest = has_widest(packing.decoder)}};
  }
};

bool can_fold(Device& device, const Plan& plan, const Quantized& weights) {
  const Packing& packing = plan.packing;
  if (packing.decoder != Decoder::narrow || packing.operand_type != DType::bf16 || !plan.info.use_hopper())
    return false;
  const Tensor found = device.allocate(DType::u8, 1, 1);
  device.fill_bytes(found, 0);
  for_each_on_cuda(device.stream(), weights.scales.rows, weights.scales.cols,
                   FindUnfoldable{view_of(weights), found.row<std::uint8_t>()});
  return *device.download(found).row<std::uint8_t>() == 0;
}

Tensor pack(Device& device, const Packing& packing, const QuantizedView& weights) {
  Tensor packed = device.allocate(DType::u8, 1, static_cast<std::int64_t>(packing.bytes()));
  auto* bytes = packed.row<std::uint8_t>();
  for_each_on_cuda(device.stream(), packing.channels() / 2, std::int64_t{packing.runs()} * 4,
                   PackLane{weights, packing, bytes});
  if (packing.has_channel_scales()) {
    for_each_on_cuda(device.stream(), 1, packing.channels(),
                     PackChannelScale{weights, reinterpret_cast<float*>(bytes + packing.blocks.bytes())});
  }
  return packed;
}

void multiply(const Call& call, Stream stream) {
  if (call.tiling.kernel == pipeline::Kernel::mma) return launch_mma(call, stream);
  if (call.packing.folded) return launch_wgmma_folded(call, stream);
  if (call.packing.operand_type == DType::i8) return launch_wgmma_int8(call, stream);
  call.packing.operand_type == DType::f16 ? launch_wgmma_f16(call, stream) : launch_wgmma_bf16(call, stream);
}

}  // namespace

std::vector<Config> loop_configs(const DeviceInfo& info, const Problem& problem) {
  const Plan plan(info, problem);
  std::vector<Config> configs;
  for (const pipeline::Tiling& tiling : pipeline::ranked_tilings(plan.task())) configs.push_back(text_of(tiling));
  return configs;
}

Prepared prepare_loop_product(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  Plan plan(device.info(), problem);
  plan.packing.folded = can_fold(device, plan, weights);
  const Packing& packing = plan.packing;
  const pipeline::Tiling tiling = pipeline::choose_tiling(plan.task(), config);
  const auto product = [plan, tiling, decoding = decoding_parameters(packing)](
                           const pipeline::Operands& operands, const Finishing& finishing, Stream stream) {
    Call call{plan.info, plan.packing, operands, decoding, tiling};
    call.parameters.finishing = finishing;
    multiply(call, stream);
  };
  const Encoding encoding = packing.operand_type == DType::i8 ? Encoding::bytes : Encoding::numbers;
  Prepared prepared = layer_around({pack(device, packing, view_of(weights)), packing.blocks,
                                    packing.has_channel_scales(), encoding, tiling, product},
                                   plan.info, problem);
  prepared.rounding = packing.has_channel_scales() || packing.unrounded ? Rounding::none : Rounding::once;
  return prepared;
}

}  // namespace nibblebench::linear::cuda
