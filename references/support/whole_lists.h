#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "references/core/op.h"

/// For ops whose kernels take lists of any length. Such a call is too long to be a case, so a
/// representative stands for it. That has one tensor for each list, which a trial cuts into parts.
namespace simmer::whole_lists {

/// Like Router::serve, for a call that is `scale` times as much work as its representative. The
/// runtime sets it before it installs a hook.
inline bool (*route)(const Case& representative, double scale, const Call& call,
                     Outputs& outputs) = nullptr;

/// How large a list is.
struct Size {
  static Size of(at::TensorList list);

  /// That of the case which stands for it.
  Size representative() const;
  /// Whether a tensor of `elements` can be cut into `tensors` parts.
  bool can_be_cut() const;
  Features features() const;

  std::int64_t elements = 0;
  std::int64_t tensors = 0;
};

/// Whether a kernel may use the tensor's memory as it lies.
bool is_plain(const at::Tensor& tensor, at::ScalarType dtype, c10::Device device);

/// Whether the lists are equally long and not empty, and their tensors are plain, dense, of one
/// dtype and device, and laid out alike at each place.
bool are_alike(c10::ArrayRef<at::TensorList> lists);

/// The lists' tensors, one list after the other.
std::vector<const at::Tensor*> addresses_of(c10::ArrayRef<at::TensorList> lists);

/// Whether one of the first `written` of these dense tensors shares memory with any other.
bool has_overlap(std::span<const at::Tensor* const> tensors, std::size_t written);

/// Views that cover a contiguous tensor. Most are aligned, and some are ragged, misaligned or tiny.
std::vector<at::Tensor> cut(const at::Tensor& tensor, std::int64_t parts);

/// A view of each element of a contiguous tensor.
std::vector<at::Tensor> elements_of(const at::Tensor& tensor);

}  // namespace simmer::whole_lists
