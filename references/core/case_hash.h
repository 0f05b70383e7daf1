#pragma once

#include <bit>
#include <cstdint>

#include "references/core/call.h"
#include "references/core/tensor_spec.h"

namespace simmer {

class Op;

/// A hash of a call's case that checks nothing and is safe on any tensor. It is all that a call
/// needs in order to be passed on, since stock is right for whatever collides with it.
class CaseHash {
 public:
  CaseHash(const Op& op, const Call& call, std::int64_t variant)
      : sum_(reinterpret_cast<std::uintptr_t>(&op) + variant) {
    for (const std::int64_t attribute : call.attributes) {
      add(attribute);
    }
    for (const at::Tensor* input : call.inputs) {
      add(*input);
    }
    for (const at::Tensor* destination : call.destinations) {
      add(*destination);
      for (const at::Tensor* input : call.inputs) {
        add(first_byte(*input) == first_byte(*destination) ? 1 : 0);
      }
    }
  }

  std::uint64_t value() const { return sum_ ^ (sum_ >> 32); }

 private:
  /// TensorImpl's accessors each look for a subclass's override, which triples the cost.
  struct Fields : c10::TensorImpl {
    using TensorImpl::device_opt_;
    using TensorImpl::sizes_and_strides_;
  };

  void add(std::uint64_t word) {
    constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
    sum_ = (std::rotl(sum_, 23) + word) * kOdd;
  }

  void add(const at::Tensor& tensor) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    const c10::impl::SizesAndStrides& layout = impl.*&Fields::sizes_and_strides_;
    const std::int64_t* const sizes = layout.sizes_data();
    const std::int64_t* const strides = layout.strides_data();
    for (std::size_t i = 0; i < layout.size(); ++i) {
      add(sizes[i] + std::rotl(static_cast<std::uint64_t>(strides[i]), 32));
    }
    const auto& device = impl.*&Fields::device_opt_;
    add(std::bit_cast<std::uint16_t>(impl.dtype()) | alignment_of(first_byte(tensor)) << 16 |
        (device ? device->index() + 2 : 0) << 24);
  }

  std::uint64_t sum_;
};

}  // namespace simmer
