#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nibblebench/core/dtype.hpp"

namespace nibblebench {

/// A problem's parameters, in the order in which its row name has them.
class Params {
 public:
  using Pair = std::pair<std::string, std::string>;

  Params& add(std::string key, std::string_view value);
  Params& add(std::string key, std::int64_t value);
  Params& add(std::string key, DType value);
  Params& append(const Params& more);

  /// Empty when the key is absent.
  [[nodiscard]] std::string_view find(std::string_view key) const;
  [[nodiscard]] const std::vector<Pair>& pairs() const { return pairs_; }

  /// Such as "m:16/k:4096/dtype:f16".
  [[nodiscard]] std::string text() const;

 private:
  std::vector<Pair> pairs_;
};

/// What one launch must do at the least, whatever the variant. Padding is not counted.
struct Work {
  double flops = 0;
  double bytes = 0;
  DType operand_type = DType::f32;  ///< Whose GEMM ceiling bounds the FLOPs.
};

}  // namespace nibblebench
