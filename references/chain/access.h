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

  bool is_window() const { return end > 0; }
  /// Elements from the first to the last, gaps included.
  std::int64_t span() const;
  bool operator==(const Access&) const = default;

  int rank = 0;
  std::array<std::int64_t, kMostDims> sizes{};
  std::array<std::int64_t, kMostDims> strides{};
  /// A window, such as a part of `cat`, has only these places of the innermost dimension. It reads
  /// as zero bits in the others.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// The order in which a tensor's elements lie in memory, as that of a loop.
class Order {
 public:
  /// Empty if two elements may share an address.
  static std::optional<Order> of(c10::IntArrayRef sizes, c10::IntArrayRef strides);

  c10::IntArrayRef sizes() const { return sizes_; }
  /// Whether the last dimension is the innermost.
  bool goes_along_rows() const { return !dims_.empty() && dims_[0] == std::ssize(sizes_) - 1; }

  /// Empty for an operand that does not broadcast to the loop, or that cannot be read in packs.
  std::optional<Access> access(c10::IntArrayRef sizes, c10::IntArrayRef strides) const;
  /// For an operand whose rows are the loop's from place `begin` on, as far as they reach.
  std::optional<Access> window(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                               std::int64_t begin) const;

 private:
  std::optional<Access> access(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                               int unmerged) const;

  c10::DimVector sizes_;
  c10::DimVector dims_;  // those of more than one element, the innermost first
};

/// What a kernel knows of an operand when it is compiled.
struct SlotType {
  static SlotType of(at::ScalarType dtype, const Access& access, bool is_zero_dim) {
    return {dtype, static_cast<std::int8_t>(access.rank), access.strides[0] == 0, is_zero_dim};
  }

  bool is_dense() const { return rank == 1 && !repeats; }
  /// Whether it is a result with one element for each row, such as a row's sum.
  bool is_per_row() const { return is_new && repeats; }
  bool operator==(const SlotType&) const = default;

  at::ScalarType dtype = at::ScalarType::Undefined;
  std::int8_t rank = 1;
  bool repeats = false;      // a whole pack is one element
  bool is_zero_dim = false;  // which changes how it promotes
  bool is_new = false;       // an op of the chain has allocated it
};

}  // namespace simmer::chain
