#pragma once

#include <c10/core/ScalarType.h>

#include <string>
#include <string_view>

namespace simmer::kernels {

/// Builds the definitions that select one variant of a kernel. They follow device.cuh, which every
/// kernel gets.
class Prelude {
 public:
  /// The device type of a dtype.
  static const char* name_of(at::ScalarType dtype);

  /// `using name = ...;` with the device type of a dtype.
  Prelude& type(std::string_view name, at::ScalarType dtype);
  /// `constexpr int name = value;`
  Prelude& constant(std::string_view name, int value);
  Prelude& code(std::string_view text);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace simmer::kernels
