#pragma once

#include <string>

#include "references/core/overload.h"

namespace simmer::runtime {

/// A function of the user's, in C++ or in Python. Thread-safe if that function is.
class UserFunction {
 public:
  /// `value` is None, a simmer::Function's, or the number of a Python function.
  UserFunction() = default;
  explicit UserFunction(c10::IValue value) : value_(std::move(value)) {}

  explicit operator bool() const { return !value_.isNone(); }
  bool is_python() const { return value_.isInt(); }

  /// Throws unless a C++ function takes that many arguments. Python checks its own.
  void require_arity(std::size_t arity, const std::string& what) const;
  /// Of a C++ function's binary. Python makes its own.
  std::string fingerprint() const;

  /// With `rehearse`, a Python function first runs forward and backward, to compile both.
  Outputs tensors(const Arguments& arguments, bool rehearse = false) const;
  bool test(const Arguments& arguments) const;
  void run(const Arguments& arguments) const;

 private:
  c10::IValue value_;
};

}  // namespace simmer::runtime
