#pragma once

#include <cstddef>
#include <cstdint>

#include "references/core/call.h"

namespace simmer {

/// A call of fused_adam. Its inputs are five lists, one after the other, and then three optional
/// tensors. Its destinations are the first four lists.
class AdamCall {
 public:
  enum List : std::uint8_t { kParameters, kGradients, kAverages, kSquares, kSteps, kLists };
  enum Option : std::uint8_t { kRateTensor, kGradientScale, kFoundInfinity, kOptions };
  enum Attribute : std::uint8_t { kDecoupled, kMaximizes, kAttributes };
  enum Scalar : std::uint8_t { kRate, kBeta1, kBeta2, kDecay, kEpsilon, kScalars };

  explicit AdamCall(const Call& call) : inputs_(call.inputs) {}

  std::size_t places() const { return (inputs_.size() - kOptions) / kLists; }
  const at::Tensor& at(int list, std::size_t place) const {
    return *inputs_[(list * places()) + place];
  }
  const at::Tensor& option(Option which) const { return *inputs_.last(kOptions)[which]; }

 private:
  std::span<const at::Tensor* const> inputs_;
};

}  // namespace simmer
