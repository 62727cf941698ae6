// Makes whole routed layers of a block's expert matrices. Internal to this library.
#pragma once

#include <vector>

#include "nibblebench/io/model_description.hpp"
#include "nibblebench/io/text_config.hpp"

namespace nibblebench::io {

/// `matrices` are the routed layers of one block, with their numbers still in their names. What cannot run gets an
/// objection. With `weights_only` the caller brings its own routing and activation, so the config's are no cause for
/// one.
std::vector<ExpertLayer> expert_layers_of(const std::vector<ModelLayer>& matrices, const TextConfig& config,
                                          bool weights_only = false);

/// Gives the layer the scheme of its matrices, with an objection if they have several.
void settle_scheme(ExpertLayer& layer);

}  // namespace nibblebench::io
