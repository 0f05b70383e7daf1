#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "references/chain/invocation.h"

namespace simmer::chain {

/// Gets the calls of one overload. Thread-safe.
class Interceptor {
 public:
  explicit Interceptor(const c10::OperatorHandle& op) : op(op) {}
  virtual ~Interceptor() = default;

  /// Whether serve() is to get the call. Must be quick.
  virtual bool wants(c10::DispatchKeySet keys) const = 0;
  /// `call` is null if its arguments could not be taken. `pass_on` makes the call as if there were
  /// no interceptor, and notes its results.
  virtual void serve(Invocation* call, c10::function_ref<void()> pass_on) const = 0;

  const c10::OperatorHandle op;
  /// What calls are passed on to, if that is not the dispatcher's next kernel.
  const c10::KernelFunction* next = nullptr;
};

/// An overload of ATen's that computes a function.
struct Form {
  enum Target : std::uint8_t { kNew, kInPlace, kOut };

  c10::OperatorName name;
  Target target;
  /// The interceptor must outlive the kernel.
  c10::KernelFunction (*make_hook)(const Interceptor&);
};

/// What an elementwise op computes from one element of each operand, and how stock is called for
/// it.
struct Function {
  static constexpr int kMostOperands = 4;

  enum Trait : std::uint16_t {
    kPromotes = 1,        // its tensors may differ in dtype, and be bool
    kCompares = 2,        // its result is bool
    kInvertsNumber = 4,   // stock takes the number's reciprocal on the host
    kSwaps = 8,           // a is the second argument and b the first, which decides the strides
    kContiguous = 16,     // only for a contiguous a, which has the result's sizes
    kOnLists = 32,        // each place of the lists is a lane of its own
    kKeepsVersions = 64,  // stock does not tell autograd that it wrote the list
    kOverwrites = 128,    // the tensor that it writes is no operand
    kRefusesZero = 256,   // the sign of a zero depends on whether the number was an integer
    kAddsRows = 512,      // a is the sum of the operand's row
    kAverages = 1024,     // that sum is divided by the row's length
    kDropsOut = 2048,     // b is the chance to keep an element, and c a second result that says so
    kAnchors = 4096,      // it stands for the chain's anchor
  };

  bool has(Trait trait) const { return (traits & trait) != 0; }
  /// Null if it has none.
  const Form* form(Form::Target target) const;

  std::string_view name;
  /// A letter for each of the operands a, b, c and d:
  ///
  ///     t  a floating tensor, or list    n  a number
  ///     m  a bool tensor                 w  a number that stock wraps as a tensor
  ///     s  a tensor without dimensions   x  t or w
  ///     p  a part of each row            e  a number for each lane
  std::string_view operands;
  /// In CUDA C++, with stock's operations in stock's order, so that both round alike.
  /// kernels/pointwise/formulas.cuh has the functions that it may call.
  const char* expression;
  std::vector<Form> forms;
  unsigned traits = 0;
  // An overload computes this function only if its number, its text and its dtype are these.
  std::optional<double> number;
  std::string_view word;
  at::ScalarType dtype = at::ScalarType::Undefined;
};

/// They live as long as the process.
std::span<const Function> functions();
/// Throws std::invalid_argument.
const Function& function_named(std::string_view name);
/// That of an anchor which does or does not have a port for an input.
const Function& anchor_function(bool has_input);

}  // namespace simmer::chain
