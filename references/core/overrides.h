#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DispatchKey.h>

#include <array>

namespace simmer {

/// The dispatcher's entry for an op on a backend, which follows later registrations. Null if the
/// op has no kernel there.
const c10::KernelFunction* dispatch_entry(const c10::OperatorHandle& op, c10::DispatchKey backend);

/// Python's kernels are boxed, and torch's own can all be called unboxed.
inline bool is_pythons(const c10::KernelFunction* kernel) {
  return kernel != nullptr && !kernel->isValidUnboxed() && !kernel->isValidSymUnboxed();
}

/// Whether Python code has replaced torch's kernel for one of `at::_ops` on the CPU or CUDA
/// backend.
template <typename Stock>
bool is_overridden(c10::DispatchKey backend) {
  static const std::array entries = [] {
    const c10::OperatorHandle op =
        c10::Dispatcher::singleton().findSchemaOrThrow(Stock::name, Stock::overload_name);
    return std::array{dispatch_entry(op, c10::DispatchKey::CPU),
                      dispatch_entry(op, c10::DispatchKey::CUDA)};
  }();
  return is_pythons(entries[backend == c10::DispatchKey::CUDA ? 1 : 0]);
}

}  // namespace simmer
