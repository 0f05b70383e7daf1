#pragma once

#include <cstdint>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// Along the last dimension. The backward ops take the cotangent and the forward op's result.
const Op& softmax_op();
const Op& log_softmax_op();
const Op& softmax_backward_op();
const Op& log_softmax_backward_op();

std::vector<const Op*> softmax_ops();

/// A case of one of those ops. Their one attribute says that the forward op widens fp16 to fp32.
struct Softmax {
  explicit Softmax(const Case& c);

  bool is_log;
  bool is_backward;
  std::int64_t columns;
  std::int64_t rows;
  TensorSpec result;
};

}  // namespace simmer
