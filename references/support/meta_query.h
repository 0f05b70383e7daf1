#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>
#include <torch/version.h>

#include <type_traits>

#include "references/core/tensor_spec.h"

namespace simmer {

/// A tensor with the layout of `spec` and no memory.
inline at::Tensor stand_in(const TensorSpec& spec) {
  return at::detail::empty_strided_meta(spec.sizes, spec.strides, spec.dtype);
}

/// Learns from one of stock's meta functions, run on stand-ins, what it would allocate. It avoids
/// the dispatcher, whose meta kernels may be written in Python.
template <typename Meta, typename... Names>
class BasicMetaQuery final : public Meta {
 public:
  TensorSpec result() const {
    return {output_.scalar_type(), c10::DimVector(output_.sizes()),
            c10::DimVector(output_.strides())};
  }

  const at::Tensor& maybe_get_output(std::int64_t /*index*/) override { return output_; }

  void set_output_raw_strided(std::int64_t index, at::IntArrayRef sizes, at::IntArrayRef strides,
                              at::TensorOptions options, Names... names) override {
    output_ = strides.empty() ? at::detail::empty_meta(sizes, options)
                              : at::detail::empty_strided_meta(sizes, strides, options);
    if constexpr (std::is_base_of_v<at::TensorIteratorBase, Meta>) {
      Meta::set_output_raw_strided(index, sizes, strides, options, names...);
    }
  }

 private:
  at::Tensor output_;
};

// Named tensors, and their argument, ended with torch 2.12.
#if TORCH_VERSION_MINOR <= 12
template <typename Meta>
using MetaQuery = BasicMetaQuery<Meta, at::DimnameList>;
#else
template <typename Meta>
using MetaQuery = BasicMetaQuery<Meta>;
#endif

}  // namespace simmer
