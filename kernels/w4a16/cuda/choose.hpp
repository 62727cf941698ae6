// Which tiling runs. Host code, tested anywhere.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "nibblebench/w4a16/cuda/tiling.hpp"

namespace nibblebench::w4a16::cuda {

/// The legal tilings that are worth a tuner's time, the most promising first.
std::vector<Tiling> ranked_tilings(const DeviceInfo& info, const Blocks& blocks, std::int64_t m);

/// The tiling that `config` names, or with no config the most promising. Throws InputError for one that is not legal.
Tiling choose_tiling(const DeviceInfo& info, const Blocks& blocks, std::int64_t m, std::string_view config = {});

}  // namespace nibblebench::w4a16::cuda
