#include "references/support/product_probes.h"

#include <algorithm>
#include <cmath>

namespace simmer {
namespace {

/// Every other term gets a tiny factor and a large one. The last column of b, and the last row of
/// the results, come close to the largest number.
void spread_over_range(const at::Tensor& a, const at::Tensor& b) {
  a.slice(-1, 0, std::nullopt, 2).mul_(0x1p-100);
  b.slice(-2, 0, std::nullopt, 2).mul_(0x1p100).select(-1, -1).mul_(0x1p24);
  a.slice(-1, 1, std::nullopt, 2).select(-2, -1).mul_(0x1p110);
}

}  // namespace

std::vector<Probe> product_probes(const Op& op, const Case& c) {
  std::vector<Probe> probes = op.declaration().probes;
  if (c.device.is_cuda() && !op.work(c).tensor_cores) {
    probes.insert(probes.end(), {{"data of one sign"}, {"subnormal numbers"}, {"the whole range"}});
  }
  return probes;
}

void fill_factors(const at::Tensor& a, const at::Tensor& b, int probe, at::Generator& random) {
  a.normal_(0, 1, random);
  b.normal_(0, 1 / std::sqrt(static_cast<double>(std::max(a.size(-1), b.size(-2)))), random);
  if (probe == kNonFiniteTerms) {
    a.select(-1, 0).select(-1, -1).fill_(kInfinity);
    b.select(-1, 0).select(-1, -1).fill_(kNotANumber);
  } else if (probe == kPositiveTerms) {
    a.abs_();
    b.abs_();
  } else if (probe == kTinyTerms) {
    a.mul_(0x1p-126);
    b.mul_(0x1p24);
  } else if (probe == kTermsOfAnySize && a.size(-1) == b.size(-2)) {  // or one is broadcast
    spread_over_range(a, b);
  }
}

}  // namespace simmer
