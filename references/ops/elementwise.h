#pragma once

#include <cstdint>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// The elementwise ops, with their inputs in the order in which stock lets them decide the result's
/// strides. All are MappingOps.
enum class Elementwise : std::uint8_t {
  kCopy,  // source -> destination
  // a, b and perhaps a destination. A number in place of b is the first scalar. For add and sub the
  // last scalar is alpha, and the attribute says that it is not 1.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kWhere,       // condition, a, b
  kMaskedFill,  // x, mask, perhaps x as the destination; the scalar is the value
  kNeg,
  kRelu,
  kGelu,  // the attribute selects the tanh approximation
  kSilu,
  kTanh,
  kSigmoid,
  kThresholdBackward,  // x, gradient; for a threshold of 0
  kGeluBackward,       // gradient, x; the attribute as for kGelu
  kSiluBackward,       // gradient, x
  kTanhBackward,       // gradient, y
  kSigmoidBackward,    // gradient, y
};

const Op& elementwise_op(Elementwise which);
std::vector<const Op*> elementwise_ops();

}  // namespace simmer
