// What the checks of products share: the tolerance, which docs/checking.md derives, and their entry points.
#pragma once

#include <cmath>
#include <cstdint>

#include "nibblebench/check/product_check.hpp"

namespace nibblebench {

/// References sum K in up to this many stretches, whose sums show how large a kernel's partial sums can get.
constexpr int kStretches = 8;

NIBBLEBENCH_HOST_DEVICE constexpr std::int64_t stretch_length(std::int64_t k) {
  return round_up(ceil_div(k, kStretches), 16);  // slices of aligned rows stay aligned
}

/// One output's exact value.
struct Reference {
  double value = 0;
  double swing = 0;  ///< The sum of the parts' magnitudes.

  /// A part is a stretch's sum, or the bias.
  NIBBLEBENCH_HOST_DEVICE void add(double part) {
    value += part;
    swing += fabs(part);
  }
};

NIBBLEBENCH_HOST_DEVICE constexpr double fourth_power(double value) { return (value * value) * (value * value); }

/// `norms` is the product of the 4-norms of the output's rows of x and w.
NIBBLEBENCH_HOST_DEVICE inline double tolerance(DType dtype, std::int64_t k, Reference reference, double norms) {
  const double smallest_step = dtype == DType::f16 ? 0x1p-24 : 0x1p-126;
  const double rounding = 2 * unit_roundoff(dtype) * fabs(reference.value) + smallest_step;
  const double accumulation = static_cast<double>(k + 32) * 0x1p-25 * (norms + reference.swing);
  return rounding + accumulation;
}

/// How far the activation moves when its sum is off by `slack`, and then its own error in f32 and the rounding.
NIBBLEBENCH_HOST_DEVICE inline double activation_tolerance(Activation activation, DType dtype, double sum,
                                                           double slack) {
  const double value = activate(activation, sum);
  const auto moved = [&](double to) {
    return fabs(activate(activation, fmin(fmax(to, sum - slack), sum + slack)) - value);
  };
  // Three of them have a minimum, which may lie between the ends.
  double minimum = -1.5;
  if (activation == Activation::gelu) minimum = -0.7517915;
  if (activation == Activation::silu) minimum = -1.2784645;
  // These two add their gate up from terms that cancel, so its error is absolute.
  const bool cancels = activation == Activation::gelu || activation == Activation::hardswish;
  return fmax(fmax(moved(-HUGE_VAL), moved(HUGE_VAL)), moved(minimum)) + 0x1p-21 * fabs(cancels ? sum : value) +
         tolerance(dtype, 0, {.value = value}, 0);
}

/// An infinite output stands for every value that rounds to it.
NIBBLEBENCH_HOST_DEVICE inline double deviation(DType dtype, double got, double reference) {
  if (fabs(got) != HUGE_VAL || fabs(reference) == HUGE_VAL) return fabs(got - reference);
  const double overflow = (dtype == DType::f16 ? 0x1p16 : 0x1p128) * (1 - unit_roundoff(dtype) / 2);
  const double shortfall = overflow - (got > 0 ? reference : -reference);
  return shortfall < 0 ? 0 : shortfall;
}

/// The verdict on one output. All zero bits is a valid one, which any error replaces.
struct Finding {
  double error;
  double got;
  double reference;
  std::int64_t token;
  std::int64_t channel;
  double signal;  ///< The sum of the squared references, over all the outputs merged.
  double noise;   ///< That of the squared deviations.

  /// Keeps the worse of the two, and of equals the earlier, so that the result does not depend on the order.
  NIBBLEBENCH_HOST_DEVICE void merge(const Finding& other) {
    const bool earlier = other.token != token ? other.token < token : other.channel < channel;
    const double all_signal = signal + other.signal;
    const double all_noise = noise + other.noise;
    if (other.error > error || (other.error == error && earlier)) *this = other;
    signal = all_signal;
    noise = all_noise;
  }
};

NIBBLEBENCH_HOST_DEVICE inline Finding finding_of(ConstView y, std::int64_t token, std::int64_t channel, double wanted,
                                                  double allowed) {
  const double got = load(y, token, channel);
  double error = deviation(y.dtype, got, wanted) / allowed;
  if (fabs(got) == HUGE_VAL && error < 1) error = 1;  // an overflow may be right, but it is never exact
  const double miss = got - wanted;
  return {error >= 0 ? error : HUGE_VAL, got, wanted, token, channel, wanted * wanted, miss * miss};  // NaN: false
}

/// The results under judgement.
struct Outputs {
  ConstView y;
  ConstView bias;
  std::int64_t k = 0;
  Activation activation = Activation::none;
  double sum_roundoff = 0;

  /// If not empty, these receive each reference and its slack instead, and of y only the type and shape count.
  View kept_values;
  View kept_slack;

  /// `reference` does not include the bias yet.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE Finding judge(std::int64_t token, std::int64_t channel, Reference reference,
                                                      double norms) const {
    if (!bias.empty()) reference.add(load(bias, 0, channel));
    const double slack = tolerance(y.dtype, k, reference, norms) + sum_roundoff * (norms + reference.swing);
    if (!kept_values.empty()) {
      kept_values.row<float>(token)[channel] = static_cast<float>(reference.value);
      kept_slack.row<float>(token)[channel] = static_cast<float>(slack);
      return {};
    }
    const double allowed =
        activation == Activation::none ? slack : activation_tolerance(activation, y.dtype, reference.value, slack);
    return finding_of(y, token, channel, activate(activation, reference.value), allowed);
  }
};

/// The worst of the findings that fill a u8 view on the device.
Finding worst_of(Device& device, ConstView findings);

Check verdict(const Finding& worst);

double sqnr_db(const Finding& all);

/// Product::weight_rows, with its result validated.
Tensor checked_weight_rows(const Product& product, std::int64_t first, std::int64_t count);

Finding judge_on_cpu(const Product& product, const Outputs& outputs, int threads);
Finding judge_on_cuda(Device& device, const Product& product, const Outputs& outputs);

}  // namespace nibblebench
