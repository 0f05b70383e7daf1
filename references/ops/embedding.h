#pragma once

#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of embedding_backward, which takes the cotangent and the indices, and does not scale by
/// frequency.
struct EmbeddingBackward {
  enum Attribute : std::uint8_t { kRows, kPadding };

  explicit EmbeddingBackward(const Case& c)
      : tokens(c.inputs[1].numel()),
        rows(c.attributes[kRows]),
        columns(c.inputs[0].sizes.back()),
        padding_row(c.attributes[kPadding]),
        result(TensorSpec::contiguous(c.inputs[0].dtype, {rows, columns})) {}

  std::int64_t tokens;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t padding_row;  // gets no gradient; -1 for none
  TensorSpec result;
};

}  // namespace simmer
