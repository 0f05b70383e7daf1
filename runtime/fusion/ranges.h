#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "references/core/tensor_spec.h"

namespace simmer::fusion {

/// Stretches of memory, each from its first byte to its end.
class Ranges {
 public:
  void add(std::uintptr_t begin, std::size_t bytes) { ranges_.emplace_back(begin, begin + bytes); }
  void add(const void* begin, std::size_t bytes) {
    add(reinterpret_cast<std::uintptr_t>(begin), bytes);
  }
  void add(const at::TensorBase& tensor) {
    if (tensor.defined() && tensor.numel() > 0) {
      add(first_byte(tensor), span_of(tensor.sizes(), tensor.strides()) * tensor.itemsize());
    }
  }
  void add(const Ranges& others) { ranges_.append(others.ranges_.begin(), others.ranges_.end()); }

  /// Must follow the last add().
  Ranges& sort() {
    std::ranges::sort(ranges_);
    return *this;
  }

  /// Takes out those that begin here.
  void remove(const void* begin) {
    const auto begins_here = [&](const auto& range) {
      return range.first == reinterpret_cast<std::uintptr_t>(begin);
    };
    ranges_.erase(std::ranges::remove_if(ranges_, begins_here).begin(), ranges_.end());
  }

  bool empty() const { return ranges_.empty(); }
  bool operator==(const Ranges&) const = default;

  bool overlap(const Ranges& others) const {
    for (const auto *a = ranges_.begin(), *b = others.ranges_.begin();
         a != ranges_.end() && b != others.ranges_.end();) {
      if (a->second <= b->first) {
        ++a;
      } else if (b->second <= a->first) {
        ++b;
      } else {
        return true;
      }
    }
    return false;
  }

  bool overlap_one_another() const {
    return std::ranges::adjacent_find(ranges_, [](const auto& a, const auto& b) {
             return b.first < a.second;
           }) != ranges_.end();
  }

 private:
  c10::SmallVector<std::pair<std::uintptr_t, std::uintptr_t>, 1> ranges_;
};

}  // namespace simmer::fusion
