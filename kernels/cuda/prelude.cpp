#include "kernels/cuda/prelude.h"

#include <fmt/format.h>

#include <stdexcept>

namespace simmer::kernels {

const char* Prelude::name_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kFloat:
      return "float";
    case at::kBFloat16:
      return "BFloat16";
    case at::kHalf:
      return "Half";
    case at::kDouble:
      return "double";
    case at::kLong:
      return "long long";
    case at::kInt:
      return "int";
    case at::kShort:
      return "short";
    case at::kChar:
      return "signed char";
    case at::kByte:
      return "unsigned char";
    case at::kBool:
      return "bool";
    default:
      throw std::invalid_argument(fmt::format("kernels have no type for {}", c10::toString(dtype)));
  }
}

Prelude& Prelude::type(std::string_view name, at::ScalarType dtype) {
  return code(fmt::format("using {} = {};", name, name_of(dtype)));
}

Prelude& Prelude::constant(std::string_view name, int value) {
  return code(fmt::format("constexpr int {} = {};", name, value));
}

Prelude& Prelude::code(std::string_view text) {
  text_.append(text).push_back('\n');
  return *this;
}

}  // namespace simmer::kernels
