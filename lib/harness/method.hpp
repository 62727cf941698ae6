#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace nibblebench {

enum class Cache : std::uint8_t {
  cold,  ///< Launches rotate over copies of their operands.
  hot,   ///< Every launch uses the same operands.
};

enum class Launch : std::uint8_t {
  graph,    ///< Serial launches, replayed from a CUDA graph.
  eager,    ///< The host makes every call, so its cost shows.
  overlap,  ///< A graph with programmatic dependent launch.
};

enum class Load : std::uint8_t {
  burst,      ///< Short bursts, with rests that keep a GPU from throttling.
  sustained,  ///< After two seconds of the same work, and with no rest.
};

/// The spellings in flags and row names, in the order of the enumerators.
constexpr std::array<std::string_view, 2> kCacheNames{"cold", "hot"};
constexpr std::array<std::string_view, 3> kLaunchNames{"graph", "eager", "overlap"};
constexpr std::array<std::string_view, 2> kLoadNames{"burst", "sustained"};

/// How a workload is timed.
struct Method {
  Cache cache = Cache::cold;
  Launch launch = Launch::graph;
  Load load = Load::burst;
  double batch_seconds = 1e-3;  ///< What a batch of launches should last.
};

}  // namespace nibblebench
