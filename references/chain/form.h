#pragma once

#include <type_traits>
#include <vector>

#include "references/chain/function.h"
#include "references/core/overload.h"

namespace simmer::chain {
namespace detail {

template <typename Schema>
struct Hook;

/// Overloads of one signature share this code.
template <typename Result, typename... Parameters>
struct Hook<Result(Parameters...)> {
  static constexpr bool kIsNew = !std::is_void_v<Result> && !std::is_reference_v<Result>;
  static constexpr bool kIsPair = std::is_same_v<Result, std::tuple<at::Tensor, at::Tensor>>;
  static constexpr bool kWritesLast =
      sizeof...(Parameters) > 1 &&
      std::is_same_v<std::tuple_element_t<sizeof...(Parameters) - 1, std::tuple<Parameters...>>,
                     at::Tensor&>;
  static constexpr Form::Target kWritten = kWritesLast ? Form::kOut : Form::kInPlace;
  static constexpr Form::Target kTarget = kIsNew ? Form::kNew : kWritten;

  // NOLINTBEGIN(performance-unnecessary-value-param): the parameters are the op's own
  static c10::KernelFunction make(const Interceptor& interceptor) {
    return c10::KernelFunction::makeFromUnboxedLambda(
        [hook = Hook{interceptor, interceptor.op.typed<Result(Parameters...)>()}](
            c10::DispatchKeySet keys, Parameters... arguments) -> Result {
          return hook.interceptor.wants(keys) ? hook.serve(keys, arguments...)
                                              : hook.pass_on(keys, arguments...);
        });
  }

  Result pass_on(c10::DispatchKeySet keys, Parameters... arguments) const {
    return interceptor.next != nullptr
               ? interceptor.next->call<Result, Parameters...>(op, keys, arguments...)
               : op.redispatch(below_hook(keys), arguments...);
  }

  [[gnu::noinline]] Result serve(c10::DispatchKeySet keys, Parameters... arguments) const {
    Invocation call;
    interceptor.serve((call.take(arguments) && ...) ? &call : nullptr, [&] {
      if constexpr (std::is_same_v<Result, at::Tensor>) {
        call.results.push_back(pass_on(keys, arguments...));
      } else if constexpr (kIsPair) {
        auto [first, second] = pass_on(keys, arguments...);
        call.results = {std::move(first), std::move(second)};
      } else if constexpr (kIsNew) {
        const Result results = pass_on(keys, arguments...);
        call.results.append(results.begin(), results.end());
      } else {
        pass_on(keys, arguments...);
      }
    });
    if constexpr (std::is_same_v<Result, at::Tensor>) {
      return std::move(call.results.front());
    } else if constexpr (kIsPair) {
      return {std::move(call.results[0]), std::move(call.results[1])};
    } else if constexpr (kIsNew) {
      return {std::move_iterator(call.results.begin()), std::move_iterator(call.results.end())};
    } else if constexpr (std::is_reference_v<Result>) {
      return std::get<(kWritesLast ? sizeof...(Parameters) - 1 : 0)>(std::tie(arguments...));
    }
  }

  // NOLINTEND(performance-unnecessary-value-param)

  const Interceptor& interceptor;
  c10::TypedOperatorHandle<Result(Parameters...)> op;
};

}  // namespace detail

/// For some of `at::_ops`.
template <typename... Stock>
std::vector<Form> forms() {
  return {{{Stock::name, Stock::overload_name},
           detail::Hook<typename Stock::schema>::kTarget,
           detail::Hook<typename Stock::schema>::make}...};
}

}  // namespace simmer::chain
