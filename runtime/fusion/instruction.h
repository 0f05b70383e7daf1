#pragma once

#include <c10/util/SmallVector.h>

#include <optional>
#include <span>

#include "references/chain/plan.h"

namespace simmer::fusion {

/// A function, as one of its overloads computes it.
struct Callee {
  const chain::Function* function;
  chain::Form::Target target;
};

/// Tensors that an op reads or writes, one for each lane.
struct Operand {
  at::TensorList tensors;  // none for a number
  chain::SlotType type;
  chain::Placement placement;
};

/// A call that could be part of a chain. It borrows from the call.
class Instruction {
 public:
  /// Empty for a call that none of the callees takes, or that stock would refuse.
  static std::optional<Instruction> of(std::span<const Callee> callees, chain::Invocation& call,
                                       c10::DispatchKey backend);

  bool makes_results() const { return result.type.is_new; }
  std::size_t lanes() const { return first().size(); }
  c10::Device device() const { return first().front().device(); }
  /// Those of its largest tensor, or list.
  std::int64_t most_elements() const;
  /// The layout that stock gives the new result of a lane. Empty if the operands do not broadcast.
  std::optional<TensorSpec> result_spec(std::size_t lane) const;
  /// Finds the accesses and addresses, once the call has its new results. False if a kernel cannot
  /// reach them all in packs.
  bool locate();
  /// What stock's kernel tells autograd.
  void bump_versions() const;

  const chain::Function* function = nullptr;
  c10::SmallVector<Operand, chain::Function::kMostOperands> operands;
  c10::SmallVector<chain::PerLane<float>, 2> numbers;
  Operand result;
  chain::PerLane<std::int64_t> elements;

 private:
  Instruction(const Callee& callee, chain::Invocation& call);

  at::TensorList first() const;
  bool take_tensors(c10::DispatchKey backend);
  bool take_numbers(at::ScalarType common);
  bool fits_its_lists() const;
  bool fills_its_destination() const;
  bool locate_lists();

  chain::Invocation* call_;
  chain::Form::Target target_;
  c10::SmallVector<const chain::Invocation::Argument*, chain::Function::kMostOperands> arguments_;
};

}  // namespace simmer::fusion
