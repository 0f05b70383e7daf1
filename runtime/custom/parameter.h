#pragma once

#include <ATen/core/function_schema.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace simmer::runtime {

/// One parameter of an op that is defined at run time. All but tensors belong to the case, each as
/// one integer, because an implementation's predicate and code path may depend on any of them. So
/// does the length of a list of tensors.
class Parameter {
 public:
  explicit Parameter(const c10::Argument& argument);

  static bool has_tensors(const c10::Argument& argument) {
    return Parameter(argument).kind_ == c10::TypeKind::TensorType;
  }

  const std::string& name() const { return name_; }
  bool is_tensor() const { return kind_ == c10::TypeKind::TensorType && !is_list_; }
  bool is_tensor_list() const { return kind_ == c10::TypeKind::TensorType && is_list_; }
  bool is_optional() const { return is_optional_; }
  /// Whether a user's own op may have it.
  bool is_plain() const;

  /// Throws unless the value has the parameter's type.
  void check(const std::string& op, const c10::IValue& value) const;
  /// Empty for a value that no case can hold.
  std::optional<std::int64_t> encode(const c10::IValue& value) const;
  c10::IValue decode(std::int64_t code) const;

  std::string text_of(std::int64_t code) const;
  /// Throws std::invalid_argument.
  std::int64_t parse(std::string_view text) const;

 private:
  std::string name_;
  c10::TypePtr type_;
  c10::TypeKind kind_;  // of an element, for a list
  bool is_optional_ = false;
  bool is_list_ = false;
};

}  // namespace simmer::runtime
