#include "references/core/tensor_spec.h"

#include <c10/util/accumulate.h>
#include <c10/util/safe_numerics.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <utility>

#include "references/core/text.h"

namespace simmer {
namespace {

using NamedDtype = std::pair<at::ScalarType, std::string_view>;
constexpr std::array<NamedDtype, 12> kDtypes{{{at::kFloat, "f32"},
                                              {at::kBFloat16, "bf16"},
                                              {at::kHalf, "f16"},
                                              {at::kDouble, "f64"},
                                              {at::kFloat8_e4m3fn, "e4m3"},
                                              {at::kFloat8_e5m2, "e5m2"},
                                              {at::kLong, "i64"},
                                              {at::kInt, "i32"},
                                              {at::kShort, "i16"},
                                              {at::kChar, "i8"},
                                              {at::kByte, "u8"},
                                              {at::kBool, "bool"}}};
constexpr std::string_view kUndefined = "none";
/// Far above any real tensor, and low enough that arithmetic on a parsed one cannot overflow.
constexpr double kMostElements = 0x1p48;

std::string list_text(c10::IntArrayRef values) {
  std::string text = "[";
  for (const std::int64_t value : values) {
    text += text.size() > 1 ? "," : "";
    text += std::to_string(value);
  }
  return text + "]";
}

c10::DimVector parse_list(std::string_view text, std::int64_t least) {
  if (!text.starts_with('[') || !text.ends_with(']')) {
    throw std::invalid_argument("'" + std::string(text) + "' is not a list in brackets");
  }
  std::vector<std::int64_t> values;
  for (const auto part : split(text.substr(1, text.size() - 2), ',')) {
    values.push_back(parse_integer(part));
    if (values.back() < least) {
      throw std::invalid_argument("'" + std::string(text) + "' has a value out of range");
    }
  }
  return {values.begin(), values.end()};
}

bool is_plausible(const TensorSpec& spec) {
  if (spec.sizes.size() != spec.strides.size() || spec.alignment < spec.element_size() ||
      spec.alignment > kFullAlignment ||
      !std::has_single_bit(static_cast<unsigned>(spec.alignment))) {
    return false;
  }
  double span = 1;
  for (int i = 0; i < spec.dim(); ++i) {
    span += static_cast<double>(spec.sizes[i] - 1) * static_cast<double>(spec.strides[i]);
  }
  return span <= kMostElements;
}

}  // namespace

std::string_view dtype_name(at::ScalarType dtype) {
  const auto* found = std::ranges::find(kDtypes, dtype, &NamedDtype::first);
  return found == kDtypes.end() ? std::string_view() : found->second;
}

TensorSpec TensorSpec::of(const at::TensorBase& tensor) {
  if (!tensor.defined()) {
    return {};
  }
  return {tensor.scalar_type(), c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides()),
          alignment_of(tensor.const_data_ptr())};
}

TensorSpec TensorSpec::contiguous(at::ScalarType dtype, c10::IntArrayRef sizes) {
  return {dtype, c10::DimVector(sizes), c10::contiguous_strides(sizes)};
}

TensorSpec TensorSpec::parse(std::string_view text) {
  if (text == kUndefined) {
    return {};
  }
  const auto [layout, alignment] = split_once(text, '@');
  const auto [shape, strides] = split_once(layout, ':');
  const auto name = split_once(shape, '[').first;
  const auto* dtype = std::ranges::find(kDtypes, name, &NamedDtype::second);
  const auto sizes = parse_list(shape.substr(name.size()), 1);
  std::uint64_t numel = 0;
  if (dtype != kDtypes.end() && !c10::safe_multiplies_u64(sizes, &numel) &&
      static_cast<double>(numel) <= kMostElements) {
    TensorSpec spec = contiguous(dtype->first, sizes);
    if (!strides.empty()) {
      spec.strides = parse_list(strides, 0);
    }
    if (!alignment.empty()) {
      spec.alignment = static_cast<int>(parse_integer(alignment));
    }
    if (is_plausible(spec)) {
      return spec;
    }
  }
  throw std::invalid_argument("'" + std::string(text) + "' does not describe a tensor");
}

std::int64_t TensorSpec::element_size() const {
  return static_cast<std::int64_t>(c10::elementSize(dtype));
}

std::int64_t TensorSpec::numel() const { return c10::multiply_integers(sizes); }

std::int64_t TensorSpec::span() const { return span_of(sizes, strides); }

bool TensorSpec::is_contiguous() const {
  std::int64_t expected = 1;
  for (int i = dim() - 1; i >= 0; --i) {
    if (sizes[i] != 1 && strides[i] != expected) {
      return false;
    }
    expected *= sizes[i];
  }
  return true;
}

bool TensorSpec::may_overlap_itself() const {
  c10::SmallVector<std::pair<std::int64_t, std::int64_t>, 8> by_stride;
  for (int i = 0; i < dim(); ++i) {
    by_stride.emplace_back(strides[i], sizes[i]);
  }
  std::ranges::sort(by_stride);
  std::int64_t covered = 1;
  for (const auto& [stride, size] : by_stride) {
    if (size > 1 && stride < covered) {
      return true;
    }
    covered += (size - 1) * stride;
  }
  return false;
}

std::string TensorSpec::text() const {
  if (!defined()) {
    return std::string(kUndefined);
  }
  std::string text = std::string(dtype_name(dtype)) + list_text(sizes);
  if (strides != c10::contiguous_strides(sizes)) {
    text += ":" + list_text(strides);
  }
  if (alignment != kFullAlignment) {
    text += "@" + std::to_string(alignment);
  }
  return text;
}

}  // namespace simmer
