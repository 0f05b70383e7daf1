#pragma once

#include <c10/core/Device.h>
#include <cublasLt.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "references/core/configuration.h"
#include "references/support/product.h"

namespace simmer::kernels {

/// A product in cuBLASLt's terms, with every descriptor ready. Thread-safe once it has an
/// algorithm.
class LtProduct {
 public:
  struct Pointers {
    const void* a = nullptr;
    const void* b = nullptr;
    const void* addend = nullptr;
    void* out = nullptr;
    void* workspace = nullptr;
    const void* scale_of_a = nullptr;
    const void* scale_of_b = nullptr;
  };

  /// What a configuration that names no algorithm means where the heuristic's first choice splits
  /// K in a way that is not proven.
  enum class InsteadOfSplit : std::uint8_t { kNothing, kNextBest };

  /// Whether cuBLASLt can address the operands as they are. The output must be row-major.
  static bool can_take(const Product& product);
  /// For fingerprints.
  static std::string library_version();

  /// The device must be the current one.
  LtProduct(const Product& product, c10::Device device, InsteadOfSplit instead);

  /// `base`, which leaves the choice to the heuristic, if that finds one; and then `base` with each
  /// of about `most` other algorithms, in the heuristic's order.
  std::vector<Configuration> configurations(const Configuration& base, int most) const;
  /// False if cuBLASLt does not accept the configuration for this product.
  bool choose(const Configuration& configuration);

  std::int64_t workspace_bytes() const { return workspace_bytes_; }
  /// On the current stream. `scalars` are alpha and beta.
  void run(const Pointers& pointers, std::span<const double> scalars) const;

 private:
  std::vector<Configuration> ask_heuristic(const Configuration& base, int most,
                                           bool may_split_k) const;
  bool needs_no_trial(const Configuration& algorithm) const;
  std::optional<Configuration> usual_algorithm() const;

  Product product_;
  c10::DeviceIndex device_;
  cublasLtHandle_t handle_;
  bool uses_bias_;
  InsteadOfSplit instead_;
  // Plain data, so nothing needs destroying. cuBLASLt's signatures lack const.
  mutable cublasLtMatmulDescOpaque_t operation_{};
  mutable cublasLtMatrixLayoutOpaque_t a_{};
  mutable cublasLtMatrixLayoutOpaque_t b_{};
  mutable cublasLtMatrixLayoutOpaque_t addend_{};
  mutable cublasLtMatrixLayoutOpaque_t out_{};
  cublasLtMatmulAlgo_t algorithm_{};
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace simmer::kernels
