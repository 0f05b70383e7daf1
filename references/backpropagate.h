#pragma once

#include <ATen/core/Tensor.h>

namespace simmer {

/// The gradient of the one leaf under `output`, computed on this thread and its current stream.
///
/// Trials cannot use autograd's engine: in a Python job it consults the interpreter, which may
/// have been finalised, and the job's settings for compiled autograd.
at::Tensor backpropagate(const at::Tensor& output, const at::Tensor& cotangent);

}  // namespace simmer
