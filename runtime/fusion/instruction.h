#pragma once

#include <c10/util/SmallVector.h>

#include <optional>
#include <span>

#include "references/chain/plan.h"
#include "runtime/fusion/ranges.h"

namespace simmer::fusion {

/// A function, as one of its overloads computes it.
struct Callee {
  const chain::Function* function;
  chain::Form::Target target;
};

/// Whether nothing but autograd, autocast and the backend has a say in it, and all its memory is
/// there. FSDP, for one, takes the memory from parameters that are not in use.
bool is_plain(const at::Tensor& tensor, c10::DispatchKey backend);

/// Tensors that an op reads or writes, one for each lane.
struct Operand {
  at::TensorList tensors;  // none for a number
  chain::SlotType type;
  chain::Placement placement;
};

/// What an anchor's call uses besides its ports.
struct AnchorCall {
  std::shared_ptr<const chain::Anchor> anchor;
  std::shared_ptr<const chain::Launches> launches;
  std::span<const at::Tensor* const> inputs;
  Ranges reads;
  Ranges writes;     // of the caller's tensors
  Ranges allocated;  // results and scratch
};

/// A call that could be part of a chain. It borrows from the call.
class Instruction {
 public:
  /// Empty for a call that none of the callees takes, or that stock would refuse.
  static std::optional<Instruction> of(std::span<const Callee> callees, chain::Invocation& call,
                                       c10::DispatchKey backend);
  /// An anchor's call, for which `allocated` was allocated. It borrows from `kept` too.
  static Instruction of(std::shared_ptr<const chain::Anchor> anchor, const Call& call,
                        const chain::Host::Kept& kept, Ranges allocated);

  bool makes_results() const { return result.type.is_new; }
  bool has_mask() const { return function->has(chain::Function::kDropsOut); }
  /// How many new tensors it returns.
  std::size_t new_results() const;
  c10::Device device() const { return first().front().device(); }

  /// Those of its largest tensor, or list.
  std::int64_t most_elements() const;
  /// The layout that stock gives a new result. Empty if the operands do not broadcast.
  std::optional<TensorSpec> result_spec(std::size_t index) const;
  /// Finds the accesses and addresses, once the call has its new results. False if a kernel cannot
  /// reach them all in packs.
  bool locate();
  /// Likewise, but in the order of an earlier op's loop. If that op's chain adds up rows of
  /// `columns` elements, this op may have one element for each row.
  bool locate_in(const chain::Order& loop, std::int64_t columns);
  /// The call's new results have been freed again.
  void forget_results();
  /// What stock's kernel tells autograd.
  void bump_versions() const;

  const chain::Function* function = nullptr;
  c10::SmallVector<Operand, chain::Function::kMostOperands> operands;
  c10::SmallVector<chain::PerLane<float>, 2> numbers;
  Operand result;
  Operand mask;
  chain::PerLane<std::int64_t> elements;
  std::optional<chain::Order> order;  // none for lists
  /// What else its kernel is compiled for: the length of the rows that it adds, or its anchor's
  /// kind.
  std::int64_t variant = 0;
  chain::Philox philox;
  std::optional<AnchorCall> anchored;

 private:
  Instruction() = default;
  Instruction(const Callee& callee, chain::Invocation& call);

  at::TensorList first() const;
  /// The tensor whose elements the loop counts.
  const at::Tensor& counted() const;
  bool take_tensors(c10::DispatchKey backend);
  bool take_numbers(at::ScalarType common);
  bool take_rows();
  bool take_parts();
  bool fits_its_lists() const;
  bool fills_its_destination() const;
  bool take_results();
  bool place(Operand& operand, const chain::Order& loop) const;
  bool place_all(const chain::Order& loop);
  bool locate_lists();

  chain::Invocation* call_ = nullptr;
  chain::Form::Target target_ = chain::Form::kNew;
  c10::SmallVector<const chain::Invocation::Argument*, chain::Function::kMostOperands> arguments_;
  /// Those of a result that is made of parts, or of sums.
  c10::DimVector result_sizes_;
  std::int64_t first_part_begins_ = 0;
};

}  // namespace simmer::fusion
