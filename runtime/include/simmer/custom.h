#pragma once

// Your own ops and implementations. docs/api.md is the manual.

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "detail/core.h"
#include "function.h"

/// A plug-in library defines this function, and adds its ops and implementations there.
extern "C" [[gnu::visibility("default")]] void simmer_plugin();

namespace simmer {

struct OpOptions {
  /// The shapes for `simmer try`, such as "[m,n] [n] 1e-5".
  std::string example;
  /// Edits generated tensors in place, so that they are valid arguments. Integer tensors need it.
  Function constrain;
};

struct ImplementationOptions {
  /// Default: any device.
  std::optional<c10::DeviceType> device;
  /// Gets the arguments with meta tensors, and returns whether the implementation can serve them.
  Function supports;
  /// False: it records no graph, and serves only calls that need no gradient.
  bool backward = true;
  /// It equals stock bit for bit.
  bool exact = false;
  /// It gives the same bits on every run.
  bool deterministic = true;
  /// Stands for what it depends on besides its own binary and the libraries that this links.
  std::string version;
  /// For an ATen op that Simmer has no op for: as in OpOptions.
  Function constrain;
};

/// An op that is defined by a reference, and served by its fastest valid implementation. Where
/// Simmer is off or absent, a call runs the reference. Thread-safe.
template <typename Result, typename... Parameters>
class CustomOp {
 public:
  /// `schema` is in torch's syntax: "scale(Tensor x, float factor) -> Tensor". The reference
  /// returns a tensor or a tuple of them, changes no argument, and draws no random numbers.
  CustomOp(const std::string& schema, Result (*reference)(Parameters...),
           const OpOptions& options = {})
      : name_(schema.substr(0, schema.find('('))),
        reference_(reference),
        call_(detail::find_entry("call")) {
    if (call_) {
      const c10::IValue function = Function(reference).value();
      handle_ = detail::call_core("define", {schema, function, function, options.constrain.value(),
                                             options.example, ""})
                    .toInt();
    }
  }

  const std::string& name() const { return name_; }

  Result operator()(Parameters... arguments) const {
    if (call_) {
      const auto results =
          detail::call_entry(*call_, {handle_, detail::list_of({c10::IValue(arguments)...})})
              .toTensorVector();
      if constexpr (std::is_same_v<Result, at::Tensor>) {
        if (!results.empty()) {
          return results.front();
        }
      } else if (!results.empty()) {
        return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
          return Result(results.at(kIndex)...);
        }(std::make_index_sequence<std::tuple_size_v<Result>>());
      }
    }
    return reference_(arguments...);
  }

 private:
  std::string name_;
  Result (*reference_)(Parameters...);
  std::optional<c10::OperatorHandle> call_;
  std::int64_t handle_ = 0;
};

/// Adds a candidate to one of your ops, to one of Simmer's, or to a functional op of ATen's. It
/// replaces an added one of the same name. Does nothing where Simmer is absent.
inline void add_implementation(const std::string& op, const std::string& name,
                               const Function& function,
                               const ImplementationOptions& options = {}) {
  if (detail::has_core()) {
    const std::string device = options.device ? c10::DeviceTypeName(*options.device, true) : "";
    if (!options.constrain.value().isNone()) {
      detail::call_core("constrain", {op, options.constrain.value()});
    }
    detail::call_core(
        "implement", {op, name, function.value(), options.supports.value(), device,
                      options.backward, options.exact, options.deterministic, options.version, ""});
  }
}

/// Loads a shared library and calls its simmer_plugin(). Does nothing where Simmer is absent.
inline void load_plugin(const std::string& path) {
  if (detail::has_core()) {
    detail::call_core("load_plugin", {path});
  }
}

}  // namespace simmer
