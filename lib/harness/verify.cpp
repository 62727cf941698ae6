#include "nibblebench/harness/verify.hpp"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <utility>

namespace nibblebench {
namespace {

Check violation(std::string what) { return {std::numeric_limits<double>::infinity(), std::move(what)}; }

std::optional<Check> check_guards(const Rotation& rotation, std::int64_t copy) {
  const std::optional<std::string> operand = rotation.find_overrun(copy);
  return operand ? std::optional(violation("the kernel wrote outside " + *operand)) : std::nullopt;
}

void launch_and_wait(const Rotation& rotation, std::int64_t copy) {
  rotation.workload().launch(rotation[copy], rotation.device().stream());
  rotation.device().synchronize();
}

std::uint64_t digest_of(const Rotation& rotation, std::int64_t copy, std::initializer_list<Role> roles) {
  const std::vector<Operand>& operands = rotation.workload().operands;
  std::uint64_t sum = 0;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (std::ranges::count(roles, operands[index].role) == 0 || operands[index].tensor.empty()) continue;
    sum += random_bits(rotation.device().digest(rotation[copy][index]), index);
  }
  return sum;
}

std::uint64_t inputs_digest(const Rotation& rotation, std::int64_t copy) {
  return digest_of(rotation, copy, {Role::input});
}

std::uint64_t results_digest(const Rotation& rotation, std::int64_t copy) {
  return digest_of(rotation, copy, {Role::in_out, Role::output});
}

bool updates_in_place(const Workload& workload) {
  return std::ranges::any_of(workload.operands, [](const Operand& operand) {
    return operand.role == Role::in_out && !operand.tensor.empty();
  });
}

}  // namespace

Check verify(Device& device, const Workload& workload) { return verify(Rotation(device, workload)); }

Check verify(const Rotation& rotation, std::int64_t copy) {
  launch_and_wait(rotation, copy);
  if (const auto overrun = check_guards(rotation, copy)) return *overrun;
  return rotation.workload().check(rotation[copy]);
}

Verifier::Verifier(Rotation& rotation)
    : rotation_(&rotation),
      inputs_digest_(inputs_digest(rotation, 0)),
      first_check_(verify(rotation)),
      results_digest_(results_digest(rotation, 0)) {}

Check Verifier::recheck(std::int64_t copy) {
  if (const auto overrun = check_guards(*rotation_, copy)) return *overrun;
  if (inputs_digest(*rotation_, copy) != inputs_digest_) return violation("the kernel changed one of its inputs");
  if (updates_in_place(rotation_->workload())) {
    // The timed launches have piled their updates up, and the reference knows only one.
    rotation_->reset();
    launch_and_wait(*rotation_, copy);
  }
  // The same bits deserve the same verdict, which saves computing the reference again.
  if (results_digest(*rotation_, copy) == results_digest_) return first_check_;
  return rotation_->workload().check((*rotation_)[copy]);
}

}  // namespace nibblebench
