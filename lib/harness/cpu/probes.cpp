#include "nibblebench/harness/probes.hpp"

#include <cstddef>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/harness/cpu/probes.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file again for each instruction set.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace nibblebench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kLine = 64;
constexpr std::size_t kPrefetchDistance = 1024;
constexpr hn::CappedTag<std::uint8_t, kLine> kBytes;

/// Walks `planes` equal parts at once, as one sequential stream does not fill a core's queue of misses.
std::uint8_t read(const std::uint8_t* from, std::size_t bytes, std::size_t planes) {
  const std::size_t plane_bytes = bytes / planes / kLine * kLine;
  auto mixed = hn::Zero(kBytes);
  for (std::size_t line = 0; line < plane_bytes; line += kLine) {
    for (std::size_t plane = 0; plane < planes; ++plane) {
      const std::uint8_t* at = from + plane * plane_bytes + line;
      hwy::Prefetch(at + kPrefetchDistance);
      for (std::size_t i = 0; i < kLine; i += hn::Lanes(kBytes)) mixed = hn::Xor(mixed, hn::Load(kBytes, at + i));
    }
  }
  return hn::GetLane(mixed);
}

/// Writes `planes` copies past the cache.
void expand(const std::uint8_t* from, std::uint8_t* to, std::size_t bytes, std::size_t planes) {
  for (std::size_t line = 0; line < bytes; line += kLine) {
    hwy::Prefetch(from + line + kPrefetchDistance);
    for (std::size_t plane = 0; plane < planes; ++plane) {
      for (std::size_t i = line; i < line + kLine; i += hn::Lanes(kBytes)) {
        hn::Stream(hn::Load(kBytes, from + i), kBytes, to + plane * bytes + i);
      }
    }
  }
  hwy::FlushStream();
}

/// Stores go past the cache or through it: which is faster depends on the processor.
void fill(std::uint8_t* to, std::size_t bytes, bool past_cache) {
  const auto value = hn::Iota(kBytes, 1);  // a constant could become a call of memset
  if (past_cache) {
    for (std::size_t i = 0; i < bytes; i += hn::Lanes(kBytes)) hn::Stream(value, kBytes, to + i);
    hwy::FlushStream();
  } else {
    for (std::size_t i = 0; i < bytes; i += hn::Lanes(kBytes)) hn::Store(value, kBytes, to + i);
  }
}

void update(std::uint8_t* data, std::size_t bytes) {
  for (std::size_t line = 0; line < bytes; line += kLine) {
    hwy::Prefetch(data + line + kPrefetchDistance);
    for (std::size_t i = line; i < line + kLine; i += hn::Lanes(kBytes)) {
      hn::Store(hn::Not(hn::Load(kBytes, data + i)), kBytes, data + i);
    }
  }
}

/// Takes `steps` in all, on chains that are independent, so that their latency is hidden.
template <class Tag, class Step, class... Vectors>
float advance_chains(Tag tag, std::int64_t steps, const Step& step, Vectors... chains) {
  constexpr std::int64_t kChains = 12;
  if constexpr (sizeof...(chains) < kChains) {
    return advance_chains(tag, steps, step, chains..., hn::Iota(tag, sizeof...(chains)));
  } else {
    // GCC copies integer vectors between registers at the end of every round, so a round is long.
    constexpr std::int64_t kRoundSteps = 16;
    for (std::int64_t round = 0; round < steps / (kChains * kRoundSteps); ++round) {
      HWY_UNROLL(kRoundSteps)
      for (std::int64_t i = 0; i < kRoundSteps; ++i) ((chains = step(chains)), ...);
    }
    return (static_cast<float>(hn::ReduceSum(tag, chains)) + ...);
  }
}

/// Makes `count` products. A chain is its own next factor, so that no product can leave the loop.
float multiply_add(Multiplier multiplier, std::int64_t count, std::int8_t factor) {
  constexpr hn::ScalableTag<float> kFloats;
  constexpr hn::ScalableTag<std::int32_t> kWords;
  constexpr hn::ScalableTag<std::int16_t> kShorts;
  constexpr hn::ScalableTag<std::uint8_t> kCodes;
  if (multiplier == Multiplier::floats) {
    const auto scale = hn::Set(kFloats, 1 / static_cast<float>(factor));
    return advance_chains(kFloats, count / static_cast<std::int64_t>(hn::Lanes(kFloats)),
                          [&](auto sum) HWY_ATTR { return hn::MulAdd(sum, scale, scale); });
  }
  const auto factors = hn::Set(hn::ScalableTag<std::int8_t>(), factor);
  const std::int64_t steps = count / static_cast<std::int64_t>(hn::Lanes(kCodes));
  if (multiplier == Multiplier::byte_quads) {
    return advance_chains(kWords, steps, [&](auto sum) HWY_ATTR {
      return hn::SumOfMulQuadAccumulate(kWords, hn::BitCast(kCodes, sum), factors, sum);
    });
  }
  return advance_chains(kShorts, steps, [&](auto sum) HWY_ATTR {
    return hn::Add(sum, hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kCodes, sum), factors));
  });
}

}  // namespace
}  // namespace nibblebench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench {
namespace {

HWY_EXPORT(read);
HWY_EXPORT(expand);
HWY_EXPORT(fill);
HWY_EXPORT(update);
HWY_EXPORT(multiply_add);

/// Calls body(offset, bytes) on each thread, for its share of a row.
template <class Body>
void share_out(ConstView row, Stream stream, const Body& body) {
  constexpr std::int64_t kPage = 4096;
  const std::int64_t pages = row.cols / kPage;
#pragma omp parallel for num_threads(stream.threads)
  for (int thread = 0; thread < stream.threads; ++thread) {
    const std::int64_t first = pages * thread / stream.threads;
    body(first * kPage, (pages * (thread + 1) / stream.threads - first) * kPage);
  }
}

Workload read_probe(const Tensor& source, int planes) {
  const auto launch = [planes](Views views, Stream stream) {
    share_out(views[0], stream, [&](std::int64_t offset, std::int64_t bytes) {
      hwy::PreventElision(HWY_DYNAMIC_DISPATCH(read)(views[0].row<std::uint8_t>() + offset, bytes, planes));
    });
  };
  return {.operands = {{"source", Role::input, source}},
          .launch = launch,
          .work = {.bytes = static_cast<double>(source.cols)}};
}

Workload expand_probe(const Tensor& whole, int planes) {
  const Tensor source{whole.slice_cols(0, whole.cols / planes), whole.owner};
  const auto launch = [planes](Views views, Stream stream) {
    share_out(views[0], stream, [&](std::int64_t offset, std::int64_t bytes) {
      HWY_DYNAMIC_DISPATCH(expand)
      (views[0].row<std::uint8_t>() + offset, views[1].row<std::uint8_t>() + offset * planes, bytes, planes);
    });
  };
  return {.operands = {{"source", Role::input, source}, {"copies", Role::output, shape_only(DType::u8, 1, whole.cols)}},
          .launch = launch,
          .work = {.bytes = static_cast<double>(source.cols + whole.cols)}};
}

Workload write_probe(std::int64_t size, bool past_cache) {
  const auto launch = [past_cache](Views views, Stream stream) {
    share_out(views[0], stream, [&](std::int64_t offset, std::int64_t bytes) {
      HWY_DYNAMIC_DISPATCH(fill)(views[0].row<std::uint8_t>() + offset, bytes, past_cache);
    });
  };
  return {.operands = {{"data", Role::output, shape_only(DType::u8, 1, size)}},
          .launch = launch,
          .work = {.bytes = static_cast<double>(size)}};
}

Workload update_probe(const Tensor& source) {
  const auto launch = [](Views views, Stream stream) {
    share_out(views[0], stream, [&](std::int64_t offset, std::int64_t bytes) {
      HWY_DYNAMIC_DISPATCH(update)(views[0].row<std::uint8_t>() + offset, bytes);
    });
  };
  return {.operands = {{"data", Role::in_out, source}},
          .launch = launch,
          .work = {.bytes = 2 * static_cast<double>(source.cols)}};
}

}  // namespace

std::vector<Workload> cpu_stream_probes(const Tensor& source) {
  return {read_probe(source, 1),   read_probe(source, 4),   read_probe(source, 8),
          expand_probe(source, 1), expand_probe(source, 2), update_probe(source)};
}

std::vector<Workload> cpu_write_probes(std::int64_t bytes) {
  return {write_probe(bytes, true), write_probe(bytes, false)};
}

Workload cpu_multiply_add_probe(const DeviceInfo& info, Multiplier multiplier) {
  // A multiple of any vector's lanes times the chains, and enough to hide the start of the threads.
  const std::int64_t per_thread = multiplier == Multiplier::floats ? 3 << 23 : 3 << 25;
  const auto launch = [multiplier, per_thread](Views, Stream stream) {
#pragma omp parallel for num_threads(stream.threads)
    for (int thread = 0; thread < stream.threads; ++thread) {
      hwy::PreventElision(HWY_DYNAMIC_DISPATCH(multiply_add)(multiplier, per_thread, 2));
    }
  };
  return {.launch = launch, .work = {.flops = 2.0 * static_cast<double>(per_thread) * info.processors}};
}

}  // namespace nibblebench
#endif
