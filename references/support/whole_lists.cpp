#include "references/support/whole_lists.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "references/core/plain_keys.h"

namespace simmer::whole_lists {
namespace {

/// In elements: what makes a part aligned in every dtype.
constexpr std::int64_t kPack = 8;

/// A trial's host time includes making these, and the dispatcher's views would drown out the rest.
at::Tensor part_of(const at::Tensor& tensor, std::int64_t first, std::int64_t length) {
  at::Tensor part = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW, c10::Storage(tensor.storage()), tensor.key_set(), tensor.dtype());
  part.unsafeGetTensorImpl()->set_storage_offset(tensor.storage_offset() + first);
  part.unsafeGetTensorImpl()->set_sizes_contiguous({length});
  return part;
}

/// Strides along a dimension of one element say nothing.
bool lies_like(const at::Tensor& tensor, const at::Tensor& model) {
  const c10::IntArrayRef sizes = model.sizes();
  bool is_same = tensor.sizes() == sizes;
  for (std::size_t dim = 0; is_same && dim < sizes.size(); ++dim) {
    is_same = sizes[dim] == 1 || tensor.strides()[dim] == model.strides()[dim];
  }
  return is_same;
}

}  // namespace

Size Size::of(at::TensorList list) {
  Size size{.tensors = std::ssize(list)};
  for (const at::Tensor& tensor : list) {
    size.elements += tensor.numel();
  }
  return size;
}

Size Size::representative() const {
  constexpr std::int64_t kSmall = 1 << 21;
  constexpr std::int64_t kLarge = 1 << 25;
  constexpr std::int64_t kFew = 16;
  constexpr std::int64_t kMany = 144;  // more than one launch takes
  // What Simmer saves depends on the tensors' mean size, so the representative keeps that roughly.
  const std::int64_t own_elements = elements < kLarge / 4 ? kSmall : kLarge;
  return {own_elements, tensors * own_elements <= 3 * kFew * elements ? kFew : kMany};
}

bool Size::can_be_cut() const { return tensors > 0 && elements / (2 * kPack) >= tensors; }

Features Size::features() const {
  return {(std::log2(static_cast<float>(elements)) - 23) / 2,
          (std::log2(static_cast<float>(tensors)) - 5) / 2};
}

bool is_plain(const at::Tensor& tensor, at::ScalarType dtype, c10::Device device) {
  const c10::DispatchKey backend =
      device.is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU;
  return tensor.defined() && are_plain(tensor.key_set(), backend) &&
         tensor.scalar_type() == dtype && tensor.device() == device && tensor.has_storage() &&
         (tensor.numel() == 0 || tensor.storage().data() != nullptr);
}

bool are_alike(c10::ArrayRef<at::TensorList> lists) {
  const at::TensorList first = lists.front();
  if (first.empty() || !first[0].defined()) {
    return false;
  }
  const auto is_alike = [dtype = first[0].scalar_type(), device = first[0].device()](
                            const at::Tensor& tensor, const at::Tensor& model) {
    return is_plain(tensor, dtype, device) && tensor.is_non_overlapping_and_dense() &&
           lies_like(tensor, model);
  };
  return std::ranges::all_of(
      lists, [&](at::TensorList list) { return std::ranges::equal(list, first, is_alike); });
}

std::vector<const at::Tensor*> addresses_of(c10::ArrayRef<at::TensorList> lists) {
  std::vector<const at::Tensor*> addresses;
  for (const at::TensorList list : lists) {
    for (const at::Tensor& tensor : list) {
      addresses.push_back(&tensor);
    }
  }
  return addresses;
}

bool has_overlap(std::span<const at::Tensor* const> tensors, std::size_t written) {
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    bool is_written;
  };
  std::vector<Extent> extents;
  extents.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (const at::Tensor& tensor = *tensors[i]; tensor.defined() && tensor.numel() > 0) {
      const auto begin = reinterpret_cast<std::uintptr_t>(first_byte(tensor));
      extents.push_back({begin, begin + tensor.nbytes(), i < written});
    }
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  std::uintptr_t end_of_any = 0;
  std::uintptr_t end_of_written = 0;
  for (const auto& [begin, end, is_written] : extents) {
    if (begin < (is_written ? end_of_any : end_of_written)) {
      return true;
    }
    end_of_any = std::max(end_of_any, end);
    end_of_written = is_written ? std::max(end_of_written, end) : end_of_written;
  }
  return false;
}

std::vector<at::Tensor> cut(const at::Tensor& tensor, std::int64_t parts) {
  constexpr std::int64_t kPeriod = 16;
  const std::int64_t usual = tensor.numel() / (2 * parts) / kPack * kPack;
  std::vector<at::Tensor> views;
  views.reserve(parts);
  std::int64_t first = 0;
  for (std::int64_t part = 0; part + 1 < parts; ++part) {
    // The first of these misaligns the next two.
    const std::int64_t excess = 1 + (part / kPeriod % (kPack - 1));
    const std::array odd{usual + excess, usual, usual - excess, kPack};
    const std::int64_t length = part % kPeriod < std::ssize(odd) ? odd[part % kPeriod] : usual;
    views.push_back(part_of(tensor, first, length));
    first += length;
  }
  views.push_back(part_of(tensor, first, tensor.numel() - first));
  return views;
}

std::vector<at::Tensor> elements_of(const at::Tensor& tensor) {
  std::vector<at::Tensor> views(tensor.numel());
  for (std::int64_t i = 0; i < tensor.numel(); ++i) {
    views[i] = part_of(tensor, i, 1);
  }
  return views;
}

}  // namespace simmer::whole_lists
