// The one packer of a GPU's tiles, one cell at a time. Tests run the same cells on the host.
#pragma once

#include <array>
#include <span>

#include "nibblebench/device/device.hpp"
#include "nibblebench/gemm/cuda/packing.hpp"
#include "nibblebench/gemm/formats/table.hpp"

namespace nibblebench::gemm::cuda {

/// One matrix, and its place in the packed bytes.
struct PackJob {
  Source source;
  Layout layout;
  Packing packing;
  std::uint8_t* tiles;
  float* scales;
};

/// Cell (0, channel): sets the byte of each prescale that the channel rules out. Until the layout has one, those are
/// the ones that are too small.
template <class F>
struct RuleOutPrescales : PackJob {
  std::uint8_t* ruled_out;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t /*row*/, std::int64_t channel) const {
    int end = layout.prescale < 0 ? F::least_prescale(source, layout, channel) : 0;
    if (layout.prescale >= 0 && !F::suits_prescale(source, layout, channel)) end = kLargestPrescale + 1;
    for (int e = 0; e < end; ++e) {
      if (ruled_out[e] == 0) ruled_out[e] = 1;
    }
  }
};

/// Cell (0, channel).
template <class F>
struct PackChannelScale : PackJob {
  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t /*row*/, std::int64_t channel) const {
    scales[channel] = F::channel_scale(source, layout, channel);
  }
};

/// Cell (row of blocks, block).
struct PackBlockScale : PackJob {
  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t row, std::int64_t block) const {
    const std::int64_t channel = layout.gated ? row / 2 * 2 * kScaleBlock + row % 2 : row * kScaleBlock;
    scales[row * packing.block_scales.weight_stride + block] = source.affine(channel, block * kScaleBlock).scale;
  }
};

/// Cell (pair of channels, 4 · k-tile + t).
template <class F>
struct PackLane : PackJob {
  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t pair, std::int64_t cell) const {
    const std::int64_t channel = 2 * pair;
    const auto k_tile = static_cast<int>(cell / 4);
    const std::int64_t at = packing.traits.row_major
                                ? channel * packing.tiles.pitch() + k_tile * kKTileBytes
                                : packing.tiles.offset(static_cast<int>(channel / kTileChannels), k_tile);
    F::pack({source, layout, packing.geometry.decode, tiles + at, scales + channel, channel,
             std::int64_t{k_tile} * (layout.takes_bytes() ? kKTileBytes : kKTileValues), static_cast<int>(cell % 4)});
  }
};

/// The least that suits all the sources, or −1. It borrows the first bytes of `packed`.
template <class F, class ForEach>
int find_prescale(Layout layout, std::span<const Source> sources, std::uint8_t* packed, DeviceKind memory,
                  Stream stream, const ForEach& for_each) {
  if (!F::has_prescale(layout)) return -1;
  std::array<std::uint8_t, kLargestPrescale + 1> ruled_out{};
  copy_and_wait(memory, stream, packed, ruled_out.data(), ruled_out.size());
  layout.prescale = -1;
  for (int pass = 0; pass < 2; ++pass) {
    for (const Source& source : sources) for_each(1, layout.n, RuleOutPrescales<F>{{source, layout}, packed});
    copy_and_wait(memory, stream, ruled_out.data(), packed, ruled_out.size());
    const auto* const least = std::ranges::find(ruled_out, 0);
    if (least == ruled_out.end()) return -1;
    layout.prescale = static_cast<int>(least - ruled_out.begin());
  }
  return layout.prescale;
}

/// for_each(rows, cols, body) must run the cells where `memory` is.
template <class ForEach>
void pack_tiles(Layout& layout, std::span<const Source> sources, std::uint8_t* packed, DeviceKind memory, Stream stream,
                const ForEach& for_each) {
  any_of(Formats(), [&]<class F, int>() {
    if (!F::holds(layout)) return false;
    layout.prescale = find_prescale<F>(layout, sources, packed, memory, stream, for_each);
    if (!F::holds(layout)) return false;  // it holds these only where they are prescaled
    const Packing packing = packing_of(layout);
    const BlockScales& blocks = packing.block_scales;
    PackJob job{{}, layout, packing, packed, reinterpret_cast<float*>(packed + packing.scales_at)};
    for (const Source& source : sources) {
      job.source = source;
      if (packing.geometry.channel_scales) for_each(1, packing.tiles.channels(), PackChannelScale<F>{job});
      for_each(blocks.expert_rows, blocks.weight_stride, PackBlockScale{job});
      for_each(packing.tiles.channels() / 2, std::int64_t{4} * packing.tiles.k_tiles, PackLane<F>{job});
      job.tiles += packing.tiles.bytes();
      job.scales += (packing.bytes - packing.scales_at) / sizeof(float) / layout.experts;
    }
    return true;
  });
}

}  // namespace nibblebench::gemm::cuda
