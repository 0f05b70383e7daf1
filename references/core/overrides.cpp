#include "references/core/overrides.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace simmer {
struct DispatchTable;
}

/// An operator's handle shows its table only to this template. The public ways to it print the
/// table, or leak a token, on every call.
template <>
class c10::TypedOperatorHandle<simmer::DispatchTable> {
 public:
  static const KernelFunction& entry(const OperatorHandle& op, DispatchKey backend) {
    return op.operatorDef_->op.lookup(DispatchKeySet(backend));
  }
};

namespace simmer {

const c10::KernelFunction* dispatch_entry(const c10::OperatorHandle& op, c10::DispatchKey backend) {
  return op.hasComputedKernelForDispatchKey(backend)
             ? &c10::TypedOperatorHandle<DispatchTable>::entry(op, backend)
             : nullptr;
}

}  // namespace simmer
