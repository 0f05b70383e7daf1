// The operators of Simmer's fused ops. Users call a public one, which checks its arguments and has
// a derivative. Each pass is an operator `simmer::_NAME` of its own, so that torch.compile records
// it as one call, which then reaches the tuner.

#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <memory>
#include <span>
#include <string>

#include "references/core/overload.h"

namespace simmer {

/// Whether a pass takes rows that lie apart. Other layouts are copied.
enum class Layouts : std::uint8_t { kContiguous, kDenseRows };

/// The operator of a pass. `schema` has the inputs, then the attributes as bools and names of
/// dtypes, then the scalars. `fake` makes results without data, whose sizes may be symbolic. The
/// op's stock() must be made of differentiable ATen ops, and take any floating dtype.
std::shared_ptr<const Overload> fused(const std::string& schema, Layouts layouts,
                                      Outputs (*fake)(const Call&));

/// A `fake` for kCount results that are like the first input.
template <int kCount = 1>
Outputs like_first(const Call& call) {
  Outputs outputs;
  for (int i = 0; i < kCount; ++i) {
    outputs.push_back(call.inputs[0]->new_empty_symint(call.inputs[0]->sym_sizes()));
  }
  return outputs;
}

/// For the passes of an autograd function. A pass that is itself being differentiated or
/// transformed runs plainly.
Outputs run_pass(const Op& op, const Call& call);
/// By the op's differentiable definition.
Outputs run_plainly(const Op& op, const Call& call);

/// Whether forward-mode AD or one of torch.func's transforms is at work, which autograd functions
/// in C++ do not support.
bool is_transformed(std::span<const at::Tensor* const> tensors);

/// The derivative of an op that is linear in its first input, and whose others are constants.
/// kAdjoint takes the result's gradient in place of that input.
template <const Op* const& kOp, const Op* const& kAdjoint>
struct LinearFunction : torch::autograd::Function<LinearFunction<kOp, kAdjoint>> {
  using Tensors = torch::autograd::variable_list;

  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const auto&... constants) {
    context->save_for_backward({constants...});
    return run_pass(*kOp, {std::array{&x, &constants...}})[0];
  }

  static Tensors backward(torch::autograd::AutogradContext* context, Tensors grads) {
    Operands operands;
    operands.inputs = context->get_saved_variables();
    operands.inputs.insert(operands.inputs.begin(), grads[0]);
    grads.assign(operands.inputs.size(), {});
    grads[0] = run_pass(*kAdjoint, operands.call())[0];
    return grads;
  }
};

/// Where a constant needs a gradient after all, the op's plain definition gives it.
template <const Op* const& kOp, const Op* const& kAdjoint>
at::Tensor apply_linear(const at::Tensor& x, const auto&... constants) {
  const std::array inputs{&x, &constants...};
  const bool learns = c10::GradMode::is_enabled() && (constants.requires_grad() || ...);
  return learns || is_transformed(inputs) ? run_plainly(*kOp, {inputs})[0]
                                          : LinearFunction<kOp, kAdjoint>::apply(x, constants...);
}

/// While one lives, autocast leaves this thread's ops alone.
struct NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

/// At namespace scope, defines `simmer::` + `schema` as a function of other ops, which autograd and
/// vmap look through.
class PublicOperator {
 public:
  template <typename Function>
  PublicOperator(const std::string& schema, Function function) {
    library_.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
    const std::string name = schema.substr(0, schema.find('('));
    for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd,
                           c10::DispatchKey::FuncTorchBatchedDecomposition}) {
      library_.impl(name.c_str(), torch::dispatch(key, function));
    }
  }

 private:
  torch::Library library_{torch::Library::FRAGMENT, "simmer", std::nullopt, __FILE__, __LINE__};
};

}  // namespace simmer
