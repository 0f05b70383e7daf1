#include "kernels/cuda/prelude.h"

#include <c10/util/StringUtil.h>

#include <stdexcept>

namespace simmer::kernels {
namespace {

const char* device_type(at::ScalarType dtype) {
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
      throw std::invalid_argument(c10::str("kernels have no type for ", dtype));
  }
}

}  // namespace

Prelude& Prelude::type(std::string_view name, at::ScalarType dtype) {
  return code("using " + std::string(name) + " = " + device_type(dtype) + ";");
}

Prelude& Prelude::constant(std::string_view name, int value) {
  return code("constexpr int " + std::string(name) + " = " + std::to_string(value) + ";");
}

Prelude& Prelude::code(std::string_view text) {
  text_.append(text).push_back('\n');
  return *this;
}

}  // namespace simmer::kernels
