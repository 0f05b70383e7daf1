#include "kernels/matmul/cuda/split_k.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>

#include "kernels/cuda/kernel.h"

namespace simmer::kernels {
namespace {

constexpr int kProbedCapability = 90;
constexpr std::size_t kProbedVersion = 130100;
/// Not 13, which multiplies vectors and errs when it adds in place. Others are too rare to probe.
constexpr std::array<std::int64_t, 5> kProbedAlgorithms{21, 23, 24, 43, 66};

}  // namespace

bool may_drop_tail(std::int64_t k, std::int64_t splits) {
  // The fault is known with tiles of 64 terms. This also covers those of 16, 32 and 128.
  constexpr std::int64_t kShallowestTile = 16;
  return splits > 1 && k % splits != 0 && k / splits % kShallowestTile == 0;
}

bool is_proven_split(const Configuration& algorithm, const Product& product, c10::Device device) {
  // In full fp32, the number of parts decides whether a sum is as precise as stock's.
  const bool rounds_factors = product.tf32 || product.result.dtype != at::kFloat;
  return rounds_factors && product.scales == Product::Scales::kNone && product.carveout == 0 &&
         target_of(device).capability == kProbedCapability &&
         cublasLtGetVersion() == kProbedVersion &&
         std::ranges::count(kProbedAlgorithms, algorithm.get("algo")) > 0 &&
         !may_drop_tail(product.k(), algorithm.get("splits"));
}

}  // namespace simmer::kernels
