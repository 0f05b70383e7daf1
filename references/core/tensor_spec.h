#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/DimVector.h>

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace simmer {

/// The widest access of any kernel; finer distinctions would only multiply cases.
inline constexpr int kFullAlignment = 16;

/// Everything about a tensor but its data.
struct TensorSpec {
  at::ScalarType dtype = at::ScalarType::Undefined;
  c10::DimVector sizes;
  c10::DimVector strides;
  int alignment = kFullAlignment;  // of the first element, in bytes

  static TensorSpec of(const at::TensorBase& tensor);
  static TensorSpec contiguous(at::ScalarType dtype, c10::IntArrayRef sizes);
  /// The inverse of text(). Throws std::invalid_argument.
  static TensorSpec parse(std::string_view text);

  bool defined() const { return dtype != at::ScalarType::Undefined; }
  int dim() const { return static_cast<int>(sizes.size()); }
  std::int64_t element_size() const;
  std::int64_t numel() const;
  /// Elements from the first to the last, gaps included.
  std::int64_t span() const;
  std::int64_t bytes() const { return defined() ? numel() * element_size() : 0; }
  /// Whether an offset within it needs more than 32 bits.
  bool is_huge() const { return span() > std::numeric_limits<std::int32_t>::max(); }
  bool is_contiguous() const;
  /// Whether its elements fill their span, in any order.
  bool is_dense() const { return defined() && span() == numel() && !may_overlap_itself(); }
  /// False only where it is certain that no two elements share an address.
  bool may_overlap_itself() const;
  /// "bf16[64,32]", followed by ":[128,1]" unless contiguous and by "@2" unless fully aligned.
  std::string text() const;

  bool operator==(const TensorSpec&) const = default;
};

inline int alignment_of(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer) | kFullAlignment;
  return static_cast<int>(address & -address);
}

/// A tensor's address, or null, for a look at where it lies. Unlike const_data_ptr() it is safe on
/// any tensor, and does not count as handing the address out.
inline const char* first_byte(const at::TensorBase& tensor) {
  // TensorImpl's accessor looks for a subclass's override, which triples the cost.
  struct Fields : c10::TensorImpl {
    using TensorImpl::storage_offset_;
  };
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  c10::StorageImpl* const storage = impl.unsafe_storage().unsafeGetStorageImpl();
  const char* const base =
      storage == nullptr ? nullptr
                         : static_cast<const char*>(storage->_mutable_data_ptr_no_checks().get());
  const std::int64_t offset = impl.*&Fields::storage_offset_;
  return offset == 0 || base == nullptr ? base : base + (offset * impl.dtype().itemsize());
}

inline std::int64_t span_of(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  std::int64_t span = 1;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    span += (sizes[i] - 1) * strides[i];
  }
  return span;
}

/// fp32, bf16 or fp16: those that Simmer's kernels take, and for which stock computes in fp32.
inline bool is_training_dtype(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf;
}

/// "f32", "bf16", "i64"; empty for a dtype that Simmer leaves to stock.
std::string_view dtype_name(at::ScalarType dtype);

}  // namespace simmer
