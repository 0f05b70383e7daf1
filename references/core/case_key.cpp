#include "references/core/case_key.h"

#include <algorithm>

#include "references/core/case.h"
#include "references/core/case_hash.h"
#include "references/core/plain_keys.h"

namespace simmer {
namespace {

bool is_plain(const c10::TensorImpl& tensor) {
  return (are_plain(tensor.key_set(), c10::DispatchKey::CUDA) ||
          are_plain(tensor.key_set(), c10::DispatchKey::CPU)) &&
         tensor.unsafe_storage() && tensor.unsafe_storage().data() != nullptr;
}

struct Extent {
  const char* begin;
  const char* end;

  explicit Extent(const at::Tensor& tensor)
      : begin(first_byte(tensor)),
        end(begin + (span_of(tensor.sizes(), tensor.strides()) * tensor.element_size())) {}

  bool overlaps(const Extent& other) const { return begin < other.end && other.begin < end; }
};

/// Whether a destination shares memory with any operand but the one input that it is.
bool collides(const Call& call, std::size_t index, int alias) {
  const Extent written(*call.destinations[index]);
  const auto overlaps = [&](const at::Tensor* other) {
    return other->defined() && written.overlaps(Extent(*other));
  };
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    if (i != alias && overlaps(call.inputs[i])) {
      return true;
    }
  }
  return std::ranges::any_of(call.destinations.first(index), overlaps);
}

}  // namespace

inline bool CaseKey::add(const at::Tensor& tensor, c10::Device device, int alias) {
  if (!tensor.defined()) {
    if (size_ == words_.size()) {
      return false;
    }
    words_[size_++] = -1;
    return true;
  }
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!is_plain(impl) || impl.is_empty() || impl.device() != device) {
    return false;
  }
  const c10::IntArrayRef sizes = impl.sizes();
  const c10::IntArrayRef strides = impl.strides();
  std::size_t size = size_;
  if (size + 1 + (2 * sizes.size()) > words_.size()) {
    return false;
  }
  words_[size++] = static_cast<std::int64_t>(tensor.scalar_type()) | std::ssize(sizes) << 8 |
                   alignment_of(first_byte(tensor)) << 16 |
                   static_cast<std::int64_t>(alias + 1) << 24;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    words_[size++] = sizes[i];
    words_[size++] = strides[i];
  }
  size_ = size;
  return true;
}

bool CaseKey::build(const Op& op, const Call& call, std::int64_t variant) {
  const at::Tensor& first = *call.inputs.front();
  if (!first.defined()) {
    return false;
  }
  const c10::Device device = first.device();
  words_[0] = reinterpret_cast<std::intptr_t>(&op);
  words_[1] = static_cast<std::int64_t>(device.type()) | (device.index() + 1) << 8 | variant << 16 |
              std::ssize(call.inputs) << 32;
  size_ = std::ranges::copy(call.attributes, words_.begin() + 2).out - words_.begin();
  for (const at::Tensor* input : call.inputs) {
    if (!add(*input, device, Destination::kSeparate)) {
      return false;
    }
  }
  for (std::size_t i = 0; i < call.destinations.size(); ++i) {
    const at::Tensor& destination = *call.destinations[i];
    if (destination.defined() && !is_plain(*destination.unsafeGetTensorImpl())) {
      return false;
    }
    const int alias = alias_of(destination, call);
    if (!add(destination, device, alias) || (destination.defined() && collides(call, i, alias))) {
      return false;
    }
  }
  hash_ = CaseHash(op, call, variant).value();
  return true;
}

void CaseKey::build(const Case& representative, std::int64_t variant) {
  size_ = 0;
  const auto append = [&](std::initializer_list<std::int64_t> more) {
    for (const std::int64_t word : more) {
      words_.at(size_++) = word;
    }
  };
  const c10::Device device = representative.device;
  append({0, static_cast<std::int64_t>(device.type()), device.index(), variant});
  for (const std::int64_t attribute : representative.attributes) {
    append({attribute});
  }
  for (const TensorSpec& input : representative.inputs) {
    append({static_cast<std::int64_t>(input.dtype), input.numel()});
  }
  append({reinterpret_cast<std::intptr_t>(representative.op)});
  hash_ = CaseHash(*representative.op, {.attributes = words()}, variant).value();
}

}  // namespace simmer
