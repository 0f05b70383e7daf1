#pragma once

#include <cstdint>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// A product declares the first three.
enum ProductProbe : std::uint8_t {
  kNormalTerms,
  kCancellingTerms,
  kNonFiniteTerms,
  kPositiveTerms,
  kTinyTerms,
  kTermsOfAnySize
};

/// Full fp32 on a GPU may be computed from slices of 16 bits, which are weak in other places.
std::vector<Probe> product_probes(const Op& op, const Case& c);

/// The operands of a × b, for any probe but kCancellingTerms.
void fill_factors(const at::Tensor& a, const at::Tensor& b, int probe, at::Generator& random);

}  // namespace simmer
