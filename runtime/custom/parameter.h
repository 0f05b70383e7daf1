#pragma once

#include <ATen/core/function_schema.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace simmer::runtime {

/// One parameter of a user's op. All but tensors belong to the case, each as one integer, because
/// an implementation's predicate and code path may depend on any of them.
class Parameter {
 public:
  /// Throws for a type that an op cannot have.
  Parameter(const std::string& op, const c10::Argument& argument);

  const std::string& name() const { return name_; }
  bool is_tensor() const { return kind_ == c10::TypeKind::TensorType; }
  bool is_optional() const { return is_optional_; }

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
  c10::TypeKind kind_;
  bool is_optional_;
};

}  // namespace simmer::runtime
