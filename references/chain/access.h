#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/DimVector.h>

#include <array>
#include <cstdint>
#include <optional>

namespace simmer::chain {

/// A chain's kernel moves up to this many neighbouring elements at once.
inline constexpr std::int64_t kWidestPack = 8;

/// Where an operand's elements lie, as one counts through those of the result. Ops of different
/// shapes can thus share a loop, and two operands with equal accesses meet the same element in each
/// turn of it. Dimensions that can be merged are, and the innermost comes first.
struct Access {
  static constexpr int kMostDims = 4;

  static Access dense(std::int64_t elements) { return {1, {elements}, {1}}; }

  /// Elements from the first to the last, gaps included.
  std::int64_t span() const;
  bool operator==(const Access&) const = default;

  int rank = 0;
  std::array<std::int64_t, kMostDims> sizes{};
  std::array<std::int64_t, kMostDims> strides{};
};

/// The order in which a result's elements lie in memory. It borrows the sizes.
class Order {
 public:
  /// Empty if two elements may share an address.
  static std::optional<Order> of(c10::IntArrayRef sizes, c10::IntArrayRef strides);

  /// Empty for an operand that does not broadcast to the result, or that cannot be read in packs.
  std::optional<Access> access(c10::IntArrayRef sizes, c10::IntArrayRef strides) const;

 private:
  c10::IntArrayRef sizes_;
  c10::DimVector dims_;  // those of more than one element, the innermost first
};

/// What a kernel knows of an operand when it is compiled.
struct SlotType {
  static SlotType of(at::ScalarType dtype, const Access& access, bool is_zero_dim) {
    return {dtype, static_cast<std::int8_t>(access.rank), access.strides[0] == 0, is_zero_dim};
  }

  bool is_dense() const { return rank == 1 && !repeats; }
  bool operator==(const SlotType&) const = default;

  at::ScalarType dtype = at::ScalarType::Undefined;
  std::int8_t rank = 1;
  bool repeats = false;      // a whole pack is one element
  bool is_zero_dim = false;  // which changes how it promotes
  bool is_new = false;       // an op of the chain has allocated it
};

}  // namespace simmer::chain
