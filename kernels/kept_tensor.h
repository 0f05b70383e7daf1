#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace simmer::kernels {

/// A tensor that our backward pass needs and stock's does not, so that the job is free to overwrite
/// it. The values are copied just before an op does, and usually never. Thread-safe.
///
/// Every op of the process is observed while one of these lives, so drop it early. Torch's own
/// copy-on-write would not do: it moves the job's tensor, and record_stream() ignores it.
class KeptTensor {
 public:
  explicit KeptTensor(const at::Tensor& tensor);
  ~KeptTensor();
  KeptTensor(const KeptTensor&) = delete;
  KeptTensor& operator=(const KeptTensor&) = delete;

  /// The values that it had, without autograd history. Undefined if something other than an op has
  /// overwritten or freed them, as far as autograd can tell.
  at::Tensor get() const;

 private:
  class Values;
  class Observer;

  std::shared_ptr<Values> values_;
};

/// With the same strides and alignment, and without autograd history.
at::Tensor copy_in_same_layout(const at::Tensor& tensor);

}  // namespace simmer::kernels
