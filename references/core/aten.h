// An overload of ATen's as an op's Overload: one role for each of its arguments gives its hook, the
// call of stock, and the arguments of users' implementations. Hook and stock call are unboxed.

#pragma once

#include <ATen/Operators.h>
#include <ATen/core/IListRef.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "references/core/bypass.h"
#include "references/core/overload.h"
#include "references/core/overrides.h"
#include "references/core/roles.h"

namespace simmer {

namespace aten = at::_ops;

/// The attributes that an overload implies, and their values.
using Implied = std::vector<std::pair<int, std::int64_t>>;

/// Whether stock computes one of `aten` by calls of other ops that are not worth tuning.
template <typename Stock>
inline constexpr bool kHidesItsParts = false;

namespace detail {

/// What a role gives, as the parameter's type.
template <typename Parameter, typename Value>
decltype(auto) as_parameter(Value&& value) {
  using Plain = std::remove_cvref_t<Parameter>;
  if constexpr (std::is_same_v<Parameter, at::Tensor&>) {
    return const_cast<at::Tensor&>(value);
  } else if constexpr (std::is_same_v<Plain, c10::SymIntArrayRef>) {
    return c10::fromIntArrayRefSlow(value);
  } else if constexpr (std::is_same_v<Plain, at::OptionalIntArrayRef>) {
    return c10::IntArrayRef(value);
  } else if constexpr (std::is_same_v<Plain, at::ITensorListRef>) {
    return at::TensorList(value);
  } else {
    return std::forward<Value>(value);
  }
}

template <typename Value>
c10::IValue as_argument(const Value& value) {
  if constexpr (std::is_same_v<Value, at::Tensor>) {
    return boxed(value);
  } else if constexpr (std::is_convertible_v<Value, c10::IntArrayRef> && !std::is_scalar_v<Value>) {
    return c10::IntArrayRef(value).vec();
  } else {
    return value;
  }
}

/// The elements of an argument's largest tensor. A subclass may compute its sizes in Python, so it
/// is not asked, and `is_plain` is cleared.
template <typename Argument>
std::int64_t elements_of(const Argument& argument, bool& is_plain) {
  if constexpr (std::is_same_v<Argument, at::Tensor>) {
    is_plain = is_plain && !argument.unsafeGetTensorImpl()->is_python_dispatch();
    return is_plain && argument.defined() ? argument.numel() : 0;
  } else if constexpr (std::is_same_v<Argument, at::ITensorListRef>) {
    std::int64_t most = 0;
    for (const at::Tensor& tensor : argument) {
      most = std::max(most, elements_of(tensor, is_plain));
    }
    return most;
  } else {
    return 0;
  }
}

/// What does not depend on the types of an overload.
class AtenOverloadBase : public Overload {
 public:
  AtenOverloadBase(const char* name, const char* overload, std::vector<bool> is_shown,
                   role::Writes writes, Implied implied)
      : name_(name, overload),
        is_shown_(std::move(is_shown)),
        writes_(writes),
        implied_(std::move(implied)) {}

  std::string name() const final { return c10::toString(name_); }

  c10::FunctionSchema schema() const final {
    const c10::FunctionSchema whole =
        c10::Dispatcher::singleton()
            .findSchemaOrThrow(name_.name.c_str(), name_.overload_name.c_str())
            .schema();
    std::vector<c10::Argument> shown;
    for (std::size_t i = 0; i < is_shown_.size(); ++i) {
      if (is_shown_[i]) {
        shown.push_back(whole.arguments()[i]);
      }
    }
    return whole.cloneWithArguments(std::move(shown));
  }

  bool fits(std::span<const std::int64_t> attributes, bool writes) const final {
    return (writes_ == role::Writes::kPerhaps || writes == (writes_ == role::Writes::kAlways)) &&
           std::ranges::all_of(implied_,
                               [&](auto each) { return attributes[each.first] == each.second; });
  }

 protected:
  const Implied& implied() const { return implied_; }

 private:
  c10::OperatorName name_;
  std::vector<bool> is_shown_;
  role::Writes writes_;
  Implied implied_;
};

template <typename Stock, typename Schema, typename... Roles>
class AtenOverload;

template <typename Stock, typename Result, typename... Parameters, typename... Roles>
class AtenOverload<Stock, Result(Parameters...), Roles...> : public AtenOverloadBase {
  static_assert(sizeof...(Roles) == sizeof...(Parameters), "each argument needs one role");

 public:
  explicit AtenOverload(Implied implied)
      : AtenOverloadBase(Stock::name, Stock::overload_name, {Roles::kIsShown...},
                         std::max({Roles::kWrites...}), std::move(implied)) {}

  Arguments arguments(const Call& call) const final {
    Arguments arguments;
    const auto add = [&]<typename Role>(std::type_identity<Role>) {
      if constexpr (Role::kIsShown) {
        arguments.push_back(as_argument(Role::give(call)));
      }
    };
    (add(std::type_identity<Roles>()), ...);
    return arguments;
  }

  bool is_open(const Case& c) const final {
    return Overload::is_open(c) && (Roles::is_open(c) && ...);
  }

  Outputs call(const Call& call) const final {
    [[maybe_unused]] Result result = Stock::call(as_parameter<Parameters>(Roles::give(call))...);
    if constexpr (std::is_reference_v<Result>) {
      return {};
    } else if constexpr (std::is_same_v<Result, at::Tensor>) {
      return {std::move(result)};
    } else {
      return std::apply([](auto&... tensors) { return Outputs{std::move(tensors)...}; }, result);
    }
  }

  bool is_overridden(c10::DispatchKey backend) const final {
    return simmer::is_overridden<Stock>(backend);
  }
};

template <typename Stock, typename Schema, typename... Roles>
class HookedOverload;

template <typename Stock, typename Result, typename... Parameters, typename... Roles>
class HookedOverload<Stock, Result(Parameters...), Roles...> final
    : public AtenOverload<Stock, Result(Parameters...), Roles...> {
 public:
  using AtenOverload<Stock, Result(Parameters...), Roles...>::AtenOverload;

  c10::KernelFunction hook(const Op& op) const override {
    return c10::KernelFunction::makeFromUnboxedLambda(
        [hook = Hook(op, this->implied())](c10::DispatchKeySet keys,
                                           Parameters... arguments) -> Result {
          return hook(keys, std::forward<Parameters>(arguments)...);
        });
  }

 private:
  class Hook {
   public:
    Hook(const Op& op, Implied implied)
        : op_(op), fewest_(op.declaration().fewest_elements), implied_(std::move(implied)) {}

    [[gnu::hot]] Result operator()(c10::DispatchKeySet keys, Parameters... arguments) const {
      keys = below_hook(keys);
      const c10::DispatchKey backend = backend_of(keys);
      if (is_intercepted(op_, backend) && is_large(arguments...) && router.wants(backend)) {
        if ((needs_copy<Roles>(arguments) || ...)) [[unlikely]] {
          return (*this)(keys, dense<Roles>(arguments)...);
        }
        BoundCall bound(op_, backend);
        for (const auto& [attribute, value] : implied_) {
          bound.attributes[attribute] = value;
        }
        Outputs outputs;
        if ((Roles::take(arguments, bound) && ...) && op_.admit(bound) &&
            !simmer::is_overridden<Stock>(backend) && router.serve(op_, bound.call(), outputs)) {
          return result_of(bound, outputs);
        }
        if constexpr (kHidesItsParts<Stock>) {
          const Bypass bypass;
          return Stock::redispatch(keys, std::forward<Parameters>(arguments)...);
        }
      }
      return Stock::redispatch(keys, std::forward<Parameters>(arguments)...);
    }

   private:
    bool is_large(const auto&... arguments) const {
      bool is_plain = true;
      return fewest_ == 0 ||
             (has_enough(std::max({elements_of(arguments, is_plain)...}), fewest_) && is_plain);
    }

    template <typename Role>
    static bool needs_copy([[maybe_unused]] const auto& argument) {
      if constexpr (Role::kIsDense) {
        return argument.defined() && !argument.is_contiguous();
      }
      return false;
    }

    template <typename Role>
    static decltype(auto) dense(auto& argument) {
      if constexpr (Role::kIsDense) {
        return argument.defined() ? argument.contiguous() : at::Tensor();
      } else {
        return argument;
      }
    }

    static Result result_of(const BoundCall& bound, Outputs& outputs) {
      if constexpr (std::is_reference_v<Result>) {
        return const_cast<Result>(*bound.destinations[0]);
      } else if constexpr (std::is_same_v<Result, at::Tensor>) {
        return std::move(outputs[0]);
      } else {
        Result result;
        at::Tensor* next = outputs.data();
        std::apply([&](auto&... tensors) { ((tensors = std::move(*next++)), ...); }, result);
        return result;
      }
    }

    const Op& op_;
    std::int64_t fewest_;
    Implied implied_;
  };
};

template <typename Result, typename... Parameters>
constexpr int count_of(Result (*)(Parameters...)) {
  return sizeof...(Parameters);
}

}  // namespace detail

/// The number of arguments of one of `aten`.
template <typename Stock>
inline constexpr int kArity = detail::count_of(static_cast<typename Stock::schema*>(nullptr));

/// Intercepts one of `aten`. Without roles, its arguments are all inputs, in their order.
template <typename Stock, typename... Roles>
std::shared_ptr<const Overload> hook(const Implied& implied = {}) {
  if constexpr (sizeof...(Roles) == 0) {
    return []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      return hook<Stock, role::Input<kIndex>...>();
    }(std::make_integer_sequence<int, kArity<Stock>>());
  } else {
    return std::make_shared<detail::HookedOverload<Stock, typename Stock::schema, Roles...>>(
        implied);
  }
}

/// For an op that is intercepted by code of its own. Its roles need no take().
template <typename Stock, typename... Roles>
std::shared_ptr<const Overload> overload() {
  return std::make_shared<detail::AtenOverload<Stock, typename Stock::schema, Roles...>>(Implied());
}

}  // namespace simmer
