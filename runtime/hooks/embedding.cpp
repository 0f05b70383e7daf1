#include "references/ops/embedding.h"

#include <ATen/ops/embedding_dense_backward_ops.h>

#include <array>

#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

/// Stock needs no sort for few tokens.
constexpr std::int64_t kFewestTokens = 2048;

at::Tensor embedding_backward(c10::DispatchKeySet keys, const at::Tensor& cotangent,
                              const at::Tensor& indices, c10::SymInt rows, c10::SymInt padding_row,
                              bool scale_by_frequency) {
  keys = below_hook(keys);
  if (backend_of(keys) == c10::DispatchKey::CUDA && !scale_by_frequency &&
      has_enough(indices.numel(), kFewestTokens) && !rows.is_symbolic() &&
      !padding_row.is_symbolic() && wants(c10::DispatchKey::CUDA)) {
    const std::array inputs{&cotangent, &indices};
    const std::array attributes{rows.expect_int(), padding_row.expect_int()};
    Outputs outputs;
    if (serve(embedding_backward_op(), {inputs, {}, attributes, {}}, outputs)) {
      return std::move(outputs[0]);
    }
  }
  return at::_ops::embedding_dense_backward::redispatch(keys, cotangent, indices, std::move(rows),
                                                        std::move(padding_row), scale_by_frequency);
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  aten.impl("embedding_dense_backward", TORCH_FN(embedding_backward));
});

}  // namespace
}  // namespace simmer::runtime
