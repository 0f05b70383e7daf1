#include "references/support/loop.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <span>

namespace simmer {
namespace {

using Operand = Loop::Operand;

constexpr int kWidest = 8;
/// Below this, most of a tile would be empty.
constexpr std::int64_t kShortestTransposed = 16;

std::span<Operand> inputs_of(Loop& loop) {
  return {loop.operands.begin() + 1, loop.operands.end()};
}

int widest_pack(const Operand& operand) {
  return std::min(kWidest, static_cast<int>(kFullAlignment / operand.element_size()));
}

bool is_aligned(const Operand& operand, int width) {
  return operand.alignment % (width * operand.element_size()) == 0;
}

bool packs_along(const Operand& operand, int dim, int width) {
  bool packs = operand.strides[dim] == 1 && is_aligned(operand, width);
  for (int other = 0; other < std::ssize(operand.strides); ++other) {
    packs = packs && (other == dim || operand.strides[other] % width == 0);
  }
  return packs || width == 1;
}

/// Appends a dimension of `strided` to the loop, or merges it with the loop's outermost.
void add_dimension(Loop& loop, std::int64_t size, const Loop::Operands& strided, std::int64_t dim) {
  const auto continues = [&](const Operand& inner, const Operand& outer) {
    return inner.strides.back() * loop.extents.back() == outer.strides[dim];
  };
  if (loop.rank() > 0 && std::ranges::equal(loop.operands, strided, continues)) {
    loop.extents.back() *= size;
    return;
  }
  loop.extents.push_back(size);
  for (std::size_t i = 0; i < strided.size(); ++i) {
    loop.operands[i].strides.push_back(strided[i].strides[dim]);
  }
}

/// The dimension other than the innermost along which some input is contiguous, or 0.
int transposed_dim(Loop& loop) {
  for (const Operand& input : inputs_of(loop)) {
    const auto dim = std::ranges::find(input.strides, 1) - input.strides.begin();
    if (input.strides[0] > 1 && dim < loop.rank() &&
        std::min(loop.extents[0], loop.extents[dim]) >= kShortestTransposed) {
      return static_cast<int>(dim);
    }
  }
  return 0;
}

void choose_transposed(Loop& loop, int dim) {
  const auto make_second = [&](c10::DimVector& values) {
    std::rotate(values.begin() + 1, values.begin() + dim, values.begin() + dim + 1);
  };
  make_second(loop.extents);
  for (Operand& operand : loop.operands) {
    make_second(operand.strides);
  }
  int width = kWidest;
  for (Operand& input : inputs_of(loop)) {
    if (input.strides[0] > 1 && input.strides[1] == 1) {
      input.access = Access::kTransposed;
      while (loop.extents[1] % width != 0 || !packs_along(input, 1, width)) {
        width /= 2;
      }
    }
  }
  loop.transposed_width = width;
}

void choose_width(Loop& loop) {
  // A pack of more than 16 bytes would take two accesses, each to half of a memory sector.
  const Operand& result = loop.operands.front();
  loop.width = widest_pack(result);
  for (const Operand& input : inputs_of(loop)) {
    if (input.strides[0] != 0 && input.access != Access::kTransposed) {
      loop.width = std::min(loop.width, widest_pack(input));
    }
  }
  const bool may_cross_rows =
      !loop.is_transposing() && span_of(loop.extents, result.strides) == loop.count();
  for (; loop.width > 1; loop.width /= 2) {
    if (loop.extents[0] % loop.width == 0 && packs_along(result, 0, loop.width)) {
      return;
    }
    if (may_cross_rows && loop.extents[0] >= loop.width && is_aligned(result, loop.width)) {
      loop.is_ragged = loop.rank() > 1;
      return;
    }
  }
}

Access access_of(const Loop& loop, const Operand& input) {
  if (loop.is_ragged) {
    const bool follows_result = input.strides == loop.operands.front().strides;
    return follows_result && is_aligned(input, loop.width) ? Access::kPacked : Access::kGathered;
  }
  if (input.strides[0] == 0) {
    return Access::kRepeated;
  }
  return packs_along(input, 0, loop.width) ? Access::kPacked : Access::kGathered;
}

}  // namespace

const char* access_name(Access access) {
  constexpr std::array kNames{"Packed", "Repeated", "Gathered", "Transposed"};
  return kNames.at(static_cast<std::size_t>(access));
}

Operand::Operand(int input, const TensorSpec& spec, int dim)
    : input(input), dtype(spec.dtype), alignment(spec.alignment), strides(dim - spec.dim(), 0) {
  for (int i = 0; i < spec.dim(); ++i) {
    strides.push_back(spec.sizes[i] == 1 ? 0 : spec.strides[i]);
  }
}

Operand Operand::from(std::int64_t dim, std::int64_t index) const {
  Operand later = *this;
  const std::int64_t bytes = index * strides[dim] * element_size();
  later.offset_bytes += bytes;
  later.alignment = static_cast<int>(std::gcd<std::int64_t>(alignment, bytes));
  return later;
}

std::int64_t Operand::element_size() const {
  return static_cast<std::int64_t>(c10::elementSize(dtype));
}

Loop::Loop(c10::IntArrayRef sizes, const Operands& strided) : operands(strided) {
  c10::DimVector order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t dim) { return strided.front().strides[dim]; });
  for (Operand& operand : operands) {
    operand.strides.clear();
  }
  for (const std::int64_t dim : order) {
    if (sizes[dim] > 1) {
      add_dimension(*this, sizes[dim], strided, dim);
    }
  }
  if (extents.empty()) {
    extents = {1};
    for (Operand& operand : operands) {
      operand.strides = {1};
    }
  }
  if (const int dim = transposed_dim(*this); dim != 0) {
    choose_transposed(*this, dim);
  }
  choose_width(*this);
  for (Operand& input : inputs_of(*this)) {
    if (input.access != Access::kTransposed) {
      input.access = access_of(*this, input);
    }
  }
}

std::int64_t Loop::count() const { return c10::multiply_integers(extents); }

bool Loop::is_huge() const {
  // The result does not overlap itself, so its span is at least the count.
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    return span_of(extents, operand.strides) > std::numeric_limits<std::int32_t>::max();
  });
}

std::string Loop::text() const {
  std::string text = std::to_string(rank()) + "d/" + std::to_string(width);
  text += is_transposing() ? "/" + std::to_string(transposed_width) : "";
  for (const Operand& operand : operands) {
    text.append(" ").append(dtype_name(operand.dtype)).append(access_name(operand.access), 1);
  }
  text += is_ragged ? " ragged" : "";
  text += has_tail() ? " tail" : "";
  text += is_huge() ? " huge" : "";
  return text;
}

}  // namespace simmer
