// Which tiling runs. Host code, tested anywhere.
#pragma once

#include <string_view>
#include <vector>

#include "nibblebench/common/pipeline/tiling.hpp"

namespace nibblebench::pipeline {

/// The legal tilings that are worth a tuner's time, the most promising first. `task.m` is at least 1.
std::vector<Tiling> ranked_tilings(const Task& task);

/// The tiling that `config` names, or with no config the most promising. Throws InputError for one that is not legal.
Tiling choose_tiling(const Task& task, std::string_view config = {});

}  // namespace nibblebench::pipeline
