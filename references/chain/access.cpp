#include "references/chain/access.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <limits>

#include "references/core/tensor_spec.h"

namespace simmer::chain {
namespace {

/// Kernels find a pack among several dimensions with 32-bit arithmetic.
constexpr std::int64_t kMostStridedElements = std::numeric_limits<std::int32_t>::max();

bool can_be_packed(const Access& access) {
  const bool repeats = access.strides[0] == 0;
  if (access.rank == 1 || (!repeats && access.strides[0] != 1)) {
    return repeats || access.strides[0] == 1;
  }
  std::int64_t elements = access.sizes[0];
  for (int dim = 1; dim < access.rank; ++dim) {
    elements *= access.sizes[dim];
    if (!repeats && access.strides[dim] % kWidestPack != 0) {
      return false;
    }
  }
  return access.sizes[0] % kWidestPack == 0 &&
         std::max(elements, access.span()) <= kMostStridedElements;
}

}  // namespace

std::int64_t Access::span() const {
  const std::int64_t absent = is_window() ? sizes[0] - (end - begin) : 0;
  return span_of({sizes.data(), sizes.data() + rank}, {strides.data(), strides.data() + rank}) -
         absent;
}

std::optional<Order> Order::of(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  Order order;
  order.sizes_.assign(sizes.begin(), sizes.end());
  for (std::int64_t dim = std::ssize(sizes) - 1; dim >= 0; --dim) {
    if (sizes[dim] > 1) {
      order.dims_.push_back(dim);
    }
  }
  std::ranges::sort(order.dims_, {}, [&](std::int64_t dim) { return strides[dim]; });
  std::int64_t span = 1;
  for (const std::int64_t dim : order.dims_) {
    if (strides[dim] < span) {
      return std::nullopt;
    }
    span += (sizes[dim] - 1) * strides[dim];
  }
  return order;
}

std::optional<Access> Order::access(c10::IntArrayRef sizes, c10::IntArrayRef strides) const {
  return access(sizes, strides, 0);
}

std::optional<Access> Order::window(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                                    std::int64_t begin) const {
  if (!goes_along_rows() || dims_.size() < 2 || sizes.size() != sizes_.size() ||
      strides.back() != 1 || begin % kWidestPack != 0 || sizes.back() % kWidestPack != 0) {
    return std::nullopt;
  }
  c10::DimVector whole(sizes);
  whole.back() = sizes_.back();
  auto found = access(whole, strides, 1);
  if (found) {
    found->begin = begin;
    found->end = begin + sizes.back();
  }
  return found;
}

std::optional<Access> Order::access(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                                    int unmerged) const {
  if (!at::is_expandable_to(sizes, sizes_)) {
    return std::nullopt;
  }
  Access access;
  for (const std::int64_t dim : dims_) {
    const std::int64_t own = dim - (std::ssize(sizes_) - std::ssize(sizes));
    const std::int64_t stride = own < 0 || sizes[own] == 1 ? 0 : strides[own];
    const int last = access.rank - 1;
    if (last >= unmerged && stride == access.sizes[last] * access.strides[last]) {
      access.sizes[last] *= sizes_[dim];
    } else if (access.rank == Access::kMostDims) {
      return std::nullopt;
    } else {
      access.sizes[access.rank] = sizes_[dim];
      access.strides[access.rank++] = stride;
    }
  }
  return access.rank > 0 && can_be_packed(access) ? std::optional(access) : std::nullopt;
}

}  // namespace simmer::chain
