#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "references/core/thread_scope.h"
#include "runtime/fusion/instruction.h"

namespace simmer::fusion {

/// A small op of a kind that jobs call in the middle of a chain. It need not end the run, since it
/// can launch ahead of it. It allocates nothing but its result. It borrows from the call.
///
/// Autocast casts a layer's weights between the ops on its input. Their gradients are cast back,
/// and perhaps accumulated, between the ops on the input's gradient. Labels are shifted and padded
/// between the logits' cast and the loss.
///
/// Another stream may be waiting for a value in memory, as a sign that earlier ops are done. So an
/// overtaker writes only a gradient, or a tensor that nobody can know yet.
class Overtaker {
 public:
  /// While one lives, this thread is inside an op that writes nothing but its new result.
  using InFunctionalOp = ThreadScope<Overtaker>;

  /// `instruction` is the call's, if it has one. `last` is the address of the last cast's result.
  static std::optional<Overtaker> of(std::span<const Callee> callees, const chain::Invocation& call,
                                     const Instruction* instruction, c10::DispatchKey backend,
                                     const void* last);

  bool is_cast() const { return is_cast_; }
  /// A cast's operand, or what any other writes.
  const at::Tensor& first() const { return call_->arguments[0].tensors[0]; }
  Ranges reads() const;
  /// A cast must have its result.
  Ranges writes() const;

 private:
  Overtaker(const chain::Invocation& call, bool is_cast) : call_(&call), is_cast_(is_cast) {}

  const chain::Invocation* call_;
  bool is_cast_;
};

}  // namespace simmer::fusion
