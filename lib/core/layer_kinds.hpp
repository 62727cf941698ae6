// The kinds of layer that a recipe runs in, as flags, rows and sweep files name them.
#pragma once

#include <array>

namespace nibblebench {

/// In the order of linear::Layer.
constexpr std::array kLayerNames{"linear",
                                 "ln_linear_sigmoid",
                                 "ln_linear_relu",
                                 "ln_linear_leakyrelu",
                                 "ln_linear_relu6",
                                 "ln_linear_gelu",
                                 "ln_linear_silu",
                                 "ln_linear_hardswish",
                                 "mlp"};

}  // namespace nibblebench
