#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>
#include <vector>

#include "references/chain/plan.h"

namespace simmer::profile {

/// An argument or a result of an ATen op, which keeps no tensor alive.
struct Value {
  /// Empty for a tensor whose sizes do not tell its work on this device, such as a sparse one.
  static std::optional<Value> of(const c10::IValue& value, c10::DeviceType device);

  c10::SmallVector<TensorSpec, 1> tensors;
  c10::IValue flags;  // if it is a bool or a list of them
};

struct AtenCall {
  /// Its tensors, as a case's text has them.
  std::string text() const;
  /// Empty unless the op is of a kind whose sizes tell it.
  std::optional<Work> work() const;

  c10::OperatorHandle op;
  std::vector<Value> arguments;
  std::vector<Value> results;
};

/// What the launch loads and stores. Empty if its anchor is only one pass of an op that has two.
std::optional<Work> work_of(const chain::Program& program, const chain::Launch& launch);

}  // namespace simmer::profile
