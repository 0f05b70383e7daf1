#pragma once

#include <cstdint>
#include <optional>

#include "references/support/product.h"

namespace simmer::kernels {

/// Where the operands of a product must be copied so that every line of them is fully aligned.
/// Plain geometry: it needs no GPU.
struct Padding {
  /// One operand's place in the scratch memory.
  struct Stage {
    Matrix original;
    Matrix padded;
    std::int64_t batch = 1;   // 1 for an operand that the whole batch shares
    std::int64_t offset = 0;  // in bytes
  };

  /// With `extend`, M, N and K also grow to whole 16-byte chunks wherever they run along a line,
  /// which some kernels need, at the price of copying both operands that share the extent.
  /// The product's output must be row-major.
  Padding(const Product& product, bool extend);

  bool is_needed() const { return scratch_bytes > 0; }

  Product padded;
  std::optional<Stage> a;
  std::optional<Stage> b;
  std::optional<Stage> addend;
  std::optional<Stage> out;
  std::int64_t scratch_bytes = 0;  // a multiple of 256, which a workspace after it needs
};

}  // namespace simmer::kernels
