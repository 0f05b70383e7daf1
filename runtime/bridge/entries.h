#pragma once

#include <ATen/core/ivalue.h>

#include <initializer_list>
#include <string>
#include <utility>

#include "references/core/op.h"

/// The dispatcher ops `_simmer::*`, through which the public headers and the Python package reach
/// the core. They are no public interface themselves.
namespace simmer::runtime {

using Values = c10::ArrayRef<c10::IValue>;

/// At namespace scope, declares one, which install_entries() then registers.
struct Entry {
  Entry(const char* schema, c10::IValue (*function)(Values)) noexcept;
};

void install_entries();

/// A Dict(str, Any), and an empty list of them.
c10::IValue row_of(std::initializer_list<std::pair<const char*, c10::IValue>> fields);
c10::impl::GenericList no_rows();

}  // namespace simmer::runtime
