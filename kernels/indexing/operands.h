#pragma once

#include "kernels/cuda/prelude.h"
#include "references/core/call.h"
#include "references/core/memory.h"
#include "references/ops/indexing.h"

namespace simmer::kernels::indexing {

/// With what rows.cuh needs.
inline Prelude prelude_of(const Indexing& problem) {
  return Prelude().type("Index", problem.indices.dtype).constant("kWraps", int{problem.wraps});
}

/// The table that a call writes into: the caller's, or else a copy that is added to `outputs`.
inline void* written_table(const Call& call, Memory& memory, Outputs& outputs) {
  if (!call.destinations.empty()) {
    return call.destinations[0]->mutable_data_ptr();
  }
  const at::Tensor& table = *call.inputs[Indexing::kTable];
  outputs.push_back(memory.output(TensorSpec::contiguous(table.scalar_type(), table.sizes())));
  return outputs.back().copy_(table).mutable_data_ptr();
}

}  // namespace simmer::kernels::indexing
