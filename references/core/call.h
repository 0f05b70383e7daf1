#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstdint>
#include <span>

namespace simmer {

/// The arguments of one op call. Borrows everything, so that a hook builds it without allocating.
struct Call {
  /// An absent optional operand is an undefined tensor.
  std::span<const at::Tensor* const> inputs;
  /// The caller's tensors that the op writes. One that it also reads is an input as well.
  std::span<const at::Tensor* const> destinations;
  /// Arguments and user settings that change the code path, named by Op::attribute_names().
  std::span<const std::int64_t> attributes;
  /// Arguments that may differ between calls of one case, such as alpha or eps.
  std::span<const double> scalars;
};

/// The new tensors that a call returns.
using Outputs = c10::SmallVector<at::Tensor, 3>;

}  // namespace simmer
