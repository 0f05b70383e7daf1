#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace simmer {

/// The gradient of each leaf, computed on this thread and its current stream; undefined for one
/// that no output depends on. Outputs without a graph are ignored, and hooks do not run.
///
/// Trials cannot use autograd's engine: in a Python job it consults the interpreter, which may
/// have been finalised, and the job's settings for compiled autograd.
std::vector<at::Tensor> gradients_of(c10::ArrayRef<at::Tensor> outputs,
                                     c10::ArrayRef<at::Tensor> cotangents,
                                     c10::ArrayRef<at::Tensor> leaves);

}  // namespace simmer
