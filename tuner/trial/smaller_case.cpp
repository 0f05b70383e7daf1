#include "tuner/trial/smaller_case.h"

#include <algorithm>
#include <functional>

#include "references/core/op.h"

namespace simmer::tuner {
namespace {

/// An extent shrinks by multiples of this, so that its last tile stays as ragged as it was.
constexpr std::int64_t kTile = 256;

void shrink(TensorSpec& spec, int dim, std::int64_t from, std::int64_t to) {
  if (dim == Axis::kAbsent || !spec.defined() || spec.sizes[dim] != from) {
    return;
  }
  spec.sizes[dim] = to;
  const std::int64_t step = spec.strides[dim];
  if (step == 0) {
    return;
  }
  for (std::int64_t& stride : spec.strides) {
    stride -= stride / (step * from) * step * (from - to);
  }
}

Case shrunk_along(Case c, const Axis& axis) {
  const std::int64_t to = (axis.extent / 4 / kTile * kTile) + (axis.extent % kTile);
  for (std::size_t i = 0; i < c.inputs.size(); ++i) {
    shrink(c.inputs[i], axis.input_dims[i], axis.extent, to);
  }
  const std::size_t first = axis.result_dims.size() - c.destinations.size();
  for (std::size_t i = 0; i < c.destinations.size(); ++i) {
    shrink(c.destinations[i].spec, axis.result_dims[first + i], axis.extent, to);
  }
  return c;
}

}  // namespace

std::optional<Case> smaller_case(const Case& c) {
  std::vector<Axis> axes = c.op->axes(c);
  std::ranges::sort(axes, std::greater{}, &Axis::extent);
  for (const Axis& axis : axes) {
    if (axis.extent < 4 * kTile) {
      break;
    }
    Case smaller = shrunk_along(c, axis);
    const auto overlaps = [](const Destination& out) { return out.spec.may_overlap_itself(); };
    if (std::ranges::none_of(smaller.destinations, overlaps) && c.op->accepts(smaller) &&
        c.op->class_of(smaller) == c.op->class_of(c)) {
      return smaller;
    }
  }
  return std::nullopt;
}

}  // namespace simmer::tuner
