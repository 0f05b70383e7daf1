#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

/// A program links no symbol of Simmer's core, which may be absent. It reaches the core through
/// ops that the core adds to torch's dispatcher.
namespace simmer::detail {

inline std::optional<c10::OperatorHandle> find_entry(const char* name) {
  return c10::Dispatcher::singleton().findSchema({std::string("_simmer::") + name, ""});
}

inline c10::IValue call_entry(const c10::OperatorHandle& entry, c10::Stack stack) {
  entry.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
  return stack.empty() ? c10::IValue() : std::move(stack.front());
}

inline bool has_core() { return find_entry("call").has_value(); }

/// Throws if the core is absent.
inline c10::IValue call_core(const char* name, c10::Stack stack) {
  const auto entry = find_entry(name);
  TORCH_CHECK(entry, "simmer: Simmer is not running in this process");
  return call_entry(*entry, std::move(stack));
}

inline c10::impl::GenericList list_of(c10::ArrayRef<c10::IValue> values) {
  c10::impl::GenericList list(c10::AnyType::get());
  list.reserve(values.size());
  for (const c10::IValue& value : values) {
    list.push_back(value);
  }
  return list;
}

}  // namespace simmer::detail
