#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <optional>
#include <span>
#include <string>

#include "references/core/op.h"

namespace simmer::runtime {

/// One pass of a fused op as an operator of the dispatcher, `simmer::_NAME`, so that torch.compile
/// records it as one call, which then reaches the tuner. It has no derivative of its own.
/// Implementations from outside take and return what the operator does.
///
/// Lives at namespace scope.
class Leaf {
 public:
  struct Definition {
    const Op& (*op)();
    /// The schema after the name: the inputs, the attributes as bools and names of dtypes, and the
    /// scalars.
    const char* signature;
    /// Results without data. Sizes may be symbolic.
    Outputs (*fake)(const Call&);
    /// Whether the op takes rows that lie apart. Other layouts are copied.
    bool takes_views = false;
    /// The public operator that leads to it, and arguments of that for `simmer try`.
    const char* entry = "";
    const char* example = "";
  };

  explicit Leaf(const Definition& definition);

  /// For the passes of an autograd function. A pass that is itself being differentiated or
  /// transformed takes the op's plain definition.
  Outputs operator()(const Call& call) const;
  /// By differentiable ATen ops.
  Outputs plain(const Call& call) const;

 private:
  torch::jit::Stack arguments_of(const Call& call) const;

  const Op& op_;
  torch::Library library_;
  c10::OperatorHandle handle_;
};

/// Whether forward-mode AD or one of torch.func's transforms is at work, which autograd functions
/// in C++ do not support.
bool is_transformed(std::span<const at::Tensor* const> tensors);

/// The dense backend of a tensor that the tuner may serve, or Undefined.
c10::DispatchKey backend_key_of(const at::Tensor& tensor);

/// While one lives, autocast leaves this thread's ops alone.
struct NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

/// Defines `simmer::` + `schema` as a function of other ops, which autograd and vmap look through.
template <typename Function>
void define_composite(torch::Library& library, const std::string& schema, Function function) {
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  const std::string name = schema.substr(0, schema.find('('));
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd,
                         c10::DispatchKey::FuncTorchBatchedDecomposition}) {
    library.impl(name.c_str(), torch::dispatch(key, function));
  }
}

}  // namespace simmer::runtime
