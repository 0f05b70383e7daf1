#pragma once

#include <memory>

#include "kernels/cross_entropy/arguments.cuh"
#include "references/core/implementation.h"
#include "references/ops/cross_entropy.h"

namespace simmer::kernels {

/// The two passes of a fused cross-entropy for one case. Immutable and thread-safe.
class CrossEntropyPasses {
 public:
  virtual ~CrossEntropyPasses() = default;

  /// Writes the loss, the records, the total weight and what `saves` asks for.
  virtual void forward(const CrossEntropyArguments& arguments, const CrossEntropySaves& saves,
                       void* loss, Memory& memory) const = 0;
  /// Writes the contiguous gradient, which may take the place of the saved values. The cotangent
  /// has the loss's dtype and is read for each row.
  virtual void backward(const CrossEntropyArguments& arguments, const void* cotangent,
                        std::int64_t cotangent_stride, void* gradient) const = 0;

  enum class Pass : std::uint8_t { kForward, kBackward };

  /// Runs `plan`, which makes one pass and all its allocations, as an anchor where that can be.
  virtual Outputs offer(Pass /*pass*/, const Call& /*call*/, Memory& memory,
                        c10::function_ref<Outputs(Memory&)> plan) const {
    return plan(memory);
  }
};

/// A plan whose loss has the backward pass as its autograd node, if the case has a gradient.
std::unique_ptr<Plan> make_cross_entropy_plan(const Case& c,
                                              std::shared_ptr<const CrossEntropyPasses> passes);

/// Whether the job's hooks will see what is saved now. They may round it, which logits far from
/// zero survive worse than stock's log-probabilities.
bool has_saved_tensor_hooks();

/// Puts the operands that the node of such a loss holds in autograd's care. This is a step of its
/// own because it runs the job's saved-tensor hooks, whose exceptions are no fault of the plan:
/// checkpointing ends a recomputation by throwing from one.
void save_operands_of(const at::Tensor& loss);

}  // namespace simmer::kernels
