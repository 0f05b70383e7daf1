#pragma once

#include <optional>
#include <string>
#include <vector>

#include "references/core/case.h"
#include "references/core/memory.h"
#include "references/core/operands.h"
#include "tuner/device/clock.h"

namespace simmer::tuner {

/// A tensor between two guard zones, in a buffer that starts out poisoned: NaN in any floating
/// dtype, so that a read of padding or an unwritten output shows in the result.
struct Fenced {
  Fenced() = default;
  Fenced(const TensorSpec& spec, c10::Device device);

  Fenced clone() const;
  /// A boolean on the device.
  at::Tensor guards_are_intact() const;

  at::Tensor buffer;
  at::Tensor tensor;
};

/// Operands with the exact layouts, alignments and aliasing of a case, that belong to a trial.
class Shadow {
 public:
  explicit Shadow(const Case& c);

  /// A copy that an op may write to. It shares the pure inputs unless `copy_inputs`.
  Shadow fork(bool copy_inputs) const;

  Operands& operands() { return operands_; }
  const Operands& operands() const { return operands_; }

  /// Pairs of a fault and a boolean on the device that is false if an op, run on this fork of
  /// `original`, has that fault.
  std::vector<std::pair<std::string, at::Tensor>> checks_against(const Shadow& original) const;

 private:
  void link();

  const Case* case_;
  std::vector<Fenced> inputs_;
  std::vector<Fenced> destinations_;
  Operands operands_;
};

/// Hands a plan poisoned, fenced memory, and keeps it until the guards have been checked.
class FencedMemory final : public Memory {
 public:
  FencedMemory(c10::Device device, Clock clock) : device_(device), clock_(clock) {}

  at::Tensor output(const TensorSpec& spec) override;
  c10::DataPtr scratch(std::int64_t bytes) override;

  const std::vector<Fenced>& blocks() const { return blocks_; }
  /// The time spent here, which is no part of the plan's own.
  double host_us() const { return host_us_; }

 private:
  c10::Device device_;
  Clock clock_;
  std::vector<Fenced> blocks_;
  double host_us_ = 0;
};

}  // namespace simmer::tuner
