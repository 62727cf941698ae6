#include "nibblebench/moe/check.hpp"

#include <fmt/format.h>

#include "nibblebench/moe/backend.hpp"
#include "nibblebench/moe/check_cells.hpp"
#include "nibblebench/moe/slots.hpp"
#include "nibblebench/quantize/quantize.hpp"

namespace nibblebench::moe {
namespace {

class LayerCheck {
 public:
  LayerCheck(Device& device, const Prepared& prepared, const Arguments& arguments)
      : device_(device),
        layout_(prepared.layout),
        arguments_(arguments),
        choice_(choose(device.info(), layout_, {arguments.x.rows, arguments.topk_ids.cols}, prepared.config)),
        starts_(layout_.experts + 1),
        values_(device.allocate(DType::f64, arguments.y.rows, arguments.y.cols)),
        slack_(device.allocate(DType::f64, arguments.y.rows, arguments.y.cols)) {
    const Tensor slots = host_tensor(DType::i32, 1, arguments.topk_ids.size());
    sort_slots(device.download(arguments.topk_ids), arguments.first_expert, starts_, slots.row<std::int32_t>());
    slots_ = device.upload(slots.slice_cols(0, starts_.back()));
    device.fill_bytes(values_, 0);
    device.fill_bytes(slack_, 0);
    run_again();
  }

  /// Returns the verdict on its h.
  Check add_expert(std::int64_t index, const Expert& expert) {
    const std::int64_t count = starts_[index + 1] - starts_[index];
    if (count == 0) return {};
    const std::int32_t* const slots = slots_.row<std::int32_t>() + starts_[index];
    const Tensor x = multiplied(gathered(arguments_.x, slots, count, arguments_.topk_ids.cols));
    const Tensor h = choice_.sorted ? Tensor(choice_.inner.slice_rows(starts_[index], count), {})
                                    : gathered(choice_.inner, slots, count, 1);
    const ReferenceSums gate =
        layout_.gating.gated() ? sums_of(x, expert.gate, expert.gate_bias, choice_.rounding) : ReferenceSums();
    const ReferenceSums up = sums_of(x, expert.up, expert.up_bias, choice_.rounding);
    const ReferenceSums outputs = sums_of(multiplied(h), expert.down, expert.down_bias, choice_.down_rounding);
    for_each(device_, count, layout_.hidden,
             AddWeighted{view_of(outputs), slots, arguments_.topk_weights, values_, slack_});
    const Finding worst = worst_of(device_, h, JudgeInner{layout_.gating, view_of(gate), view_of(up), h});
    return {worst.error, fmt::format("h[{}, {}] of expert {} is {:.9g}, but the reference is {:.9g}", worst.token,
                                     worst.channel, index, worst.got, worst.reference)};
  }

  [[nodiscard]] Check judge_output() const {
    return verdict(worst_of(device_, arguments_.y, JudgeOutput{values_, slack_, arguments_.y}));
  }

 private:
  void run_again() {
    workspace_ = device_.allocate(DType::u8, 1, arguments_.workspace.size());
    const Tensor y = device_.allocate(layout_.dtype, arguments_.y.rows, arguments_.y.cols);
    device_.fill_bytes(workspace_, 0xff);
    Arguments again = arguments_;
    again.y = y;
    again.workspace = workspace_;
    forward(device_.info(), layout_, again, device_.stream(), choice_.config);
    choice_.inner.data = workspace_.data;
  }

  Tensor gathered(ConstView from, const std::int32_t* indices, std::int64_t count, std::int64_t divisor) {
    Tensor rows = device_.allocate(from.dtype, count, from.cols);
    for_each(device_, count, from.cols, GatherRows{from, indices, divisor, rows});
    return rows;
  }

  Tensor multiplied(const Tensor& values) { return quant::fake_quantize(device_, values, layout_.activations); }

  ReferenceSums sums_of(ConstView x, const quant::Quantized& w, ConstView bias, quant::Rounding rounding) {
    Product product = exact_product(device_, x, w, rounding, choice_.fp8_sums);
    product.bias = bias;
    return reference_sums(device_, product, layout_.dtype, w.n());
  }

  Device& device_;
  const Layout& layout_;
  const Arguments& arguments_;
  Choice choice_;
  std::vector<std::int32_t> starts_;
  Tensor slots_;
  Tensor workspace_;
  Tensor values_;
  Tensor slack_;
};

}  // namespace

Check check_layer(Device& device, const Prepared& prepared, std::span<const Expert> experts,
                  const Arguments& arguments) {
  if (arguments.x.rows == 0) return {};
  LayerCheck check(device, prepared, arguments);
  Check worst;
  for (std::int64_t index = 0; index < std::ssize(experts) && worst.passed(); ++index) {
    worst = std::ranges::max(worst, check.add_expert(index, experts[index]), {}, &Check::error);
  }
  return worst.passed() ? std::ranges::max(check.judge_output(), worst, {}, &Check::error) : worst;
}

}  // namespace nibblebench::moe
