#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>
#include <string>

#include "references/core/tensor_spec.h"

namespace simmer {

/// How an input yields the elements that go with neighbouring results.
enum class Access : std::uint8_t {
  kPacked,      // side by side, and aligned for one wide load
  kRepeated,    // one element for them all
  kGathered,    // each by itself
  kTransposed,  // side by side along the loop's second dimension instead
};

const char* access_name(Access access);

/// A block of results that each depend on one element of each input, in the fewest dimensions and
/// in the order of the results in memory.
struct Loop {
  struct Operand {
    static constexpr int kResult = -1;

    /// The whole of a tensor, broadcast to `dim` dimensions.
    Operand(int input, const TensorSpec& spec, int dim);
    /// The same, beginning at a later index of one dimension.
    Operand from(std::int64_t dim, std::int64_t index) const;
    std::int64_t element_size() const;

    int input;  // among the call's, or kResult
    at::ScalarType dtype;
    int alignment;
    std::int64_t offset_bytes = 0;
    c10::DimVector strides;
    Access access = Access::kPacked;
  };
  using Operands = c10::SmallVector<Operand, 4>;

  /// The first operand is the result. All have a stride for each of `sizes`.
  Loop(c10::IntArrayRef sizes, const Operands& strided);

  int rank() const { return static_cast<int>(extents.size()); }
  std::int64_t count() const;
  bool is_transposing() const { return transposed_width > 0; }
  /// Whether some results are left over after the last whole pack.
  bool has_tail() const { return count() % width != 0; }
  /// Whether an index or an offset needs more than 31 bits.
  bool is_huge() const;
  /// All that decides the code path, and no size.
  std::string text() const;

  c10::DimVector extents;  // innermost first, like the operands' strides
  Operands operands;
  int width = 1;             // results in one aligned pack
  int transposed_width = 0;  // the same for the transposed inputs, if there are any
  bool is_ragged = false;    // a pack may run from the end of one row into the next
};

}  // namespace simmer
