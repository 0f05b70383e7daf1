#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>

namespace simmer {
namespace detail {

struct BoxedFunction final : torch::CustomClassHolder {
  std::function<c10::IValue(c10::ArrayRef<c10::IValue>)> call;
  std::size_t arity = 0;
  const void* origin = nullptr;  // an address in the program or library that made it
};

/// Hidden, so that each program and library has its own.
[[gnu::visibility("hidden")]] inline const char origin = 0;

}  // namespace detail

/// A function or lambda that takes all of an op's arguments: `const at::Tensor&`, `std::int64_t`,
/// `double`, `bool`, `std::string`, `std::vector<std::int64_t>`, or a `std::optional` of one.
class Function {
 public:
  Function() = default;

  template <typename F>
    requires requires(F f) { std::function(f); }
  [[gnu::visibility("hidden")]] Function(F f) {
    auto boxed = c10::make_intrusive<detail::BoxedFunction>();
    box(*boxed, std::function(std::move(f)));
    boxed->origin = &detail::origin;
    value_ = c10::IValue::make_capsule(std::move(boxed));
  }

  /// None if there is no function.
  const c10::IValue& value() const { return value_; }

 private:
  template <typename Result, typename... Parameters>
  static void box(detail::BoxedFunction& boxed, std::function<Result(Parameters...)> f) {
    boxed.arity = sizeof...(Parameters);
    boxed.call = [f = std::move(f)](c10::ArrayRef<c10::IValue> arguments) {
      return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        if constexpr (std::is_void_v<Result>) {
          f(arguments[kIndex].template to<std::decay_t<Parameters>>()...);
          return c10::IValue();
        } else {
          return c10::IValue(f(arguments[kIndex].template to<std::decay_t<Parameters>>()...));
        }
      }(std::index_sequence_for<Parameters...>());
    };
  }

  c10::IValue value_;
};

}  // namespace simmer
