#include "nibblebench/harness/verify.hpp"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "nibblebench/device/shared_device.hpp"

namespace nibblebench {
namespace {

Check violation(std::string what) { return {std::numeric_limits<double>::infinity(), std::move(what)}; }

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

/// Finds a write outside the outputs.
std::optional<Check> check_memory(const Rotation& rotation, std::int64_t copy, std::uint64_t inputs_before) {
  if (const auto operand = rotation.find_overrun(copy)) return violation("the kernel wrote outside " + *operand);
  if (inputs_digest(rotation, copy) != inputs_before) return violation("the kernel changed one of its inputs");
  return std::nullopt;
}

Check launch_and_check(const Rotation& rotation, std::int64_t copy, std::uint64_t inputs_before) {
  launch_and_wait(rotation, copy);
  if (const auto damage = check_memory(rotation, copy, inputs_before)) return *damage;
  return rotation.workload().check(rotation[copy]);
}

}  // namespace

Check verify(Device& device, const Workload& workload) { return verify(Rotation(device, workload)); }

Check verify(const Rotation& rotation, std::int64_t copy) {
  return launch_and_check(rotation, copy, inputs_digest(rotation, copy));
}

Verifier::Verifier(Rotation& rotation)
    : rotation_(&rotation),
      inputs_digest_(inputs_digest(rotation, 0)),
      first_check_(launch_and_check(rotation, 0, inputs_digest_)),
      results_digest_(results_digest(rotation, 0)) {}

Check Verifier::check_replay(const Step& replay, std::int64_t copy) {
  synchronize_all_streams(rotation_->device());  // work that escaped the recording must not land after the reset
  rotation_->reset();
  replay();
  if (const auto damage = check_memory(*rotation_, copy, inputs_digest_)) return *damage;
  return judge(copy);
}

Check Verifier::recheck(std::int64_t copy) {
  if (const auto damage = check_memory(*rotation_, copy, inputs_digest_)) return *damage;
  if (updates_in_place(rotation_->workload())) {
    // The timed launches have piled their updates up, and the reference knows only one.
    rotation_->reset();
    launch_and_wait(*rotation_, copy);
  }
  return judge(copy);
}

// The same bits deserve the same verdict, which saves computing the reference again.
Check Verifier::judge(std::int64_t copy) const {
  if (results_digest(*rotation_, copy) == results_digest_) return first_check_;
  return rotation_->workload().check((*rotation_)[copy]);
}

}  // namespace nibblebench
