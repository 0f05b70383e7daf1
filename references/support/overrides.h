#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <c10/core/DispatchKey.h>

#include <array>

namespace simmer {

/// The dispatcher's entry for an op on a backend, which follows later registrations. Null if the
/// op has no kernel there.
const c10::KernelFunction* dispatch_entry(const char* name, const char* overload,
                                          c10::DispatchKey backend);

/// Whether Python code has replaced torch's kernel for one of `at::_ops` on the CPU or CUDA
/// backend. That kernel is the user's choice, and a trial must not call into the interpreter.
template <typename Stock>
bool is_overridden(c10::DispatchKey backend) {
  static const std::array entries{
      dispatch_entry(Stock::name, Stock::overload_name, c10::DispatchKey::CPU),
      dispatch_entry(Stock::name, Stock::overload_name, c10::DispatchKey::CUDA)};
  const c10::KernelFunction* const kernel = entries[backend == c10::DispatchKey::CUDA ? 1 : 0];
  // Python's kernels are boxed, and torch's own can all be called unboxed.
  return kernel != nullptr && !kernel->isValidUnboxed() && !kernel->isValidSymUnboxed();
}

}  // namespace simmer
