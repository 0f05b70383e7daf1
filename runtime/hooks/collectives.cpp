// Looks at the job's collectives, and passes each on unchanged.

#include <algorithm>
#include <string_view>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "runtime/hooks/hooks.h"
#include "runtime/instance.h"
#include "runtime/serve/ranks.h"

namespace simmer::runtime {
namespace {

using Collective = Ranks::Collective;

/// Each takes what it sends just before its process group.
Collective collective_of(std::string_view name, c10::ArrayRef<c10::IValue> arguments) {
  Collective collective;
  if (name.find("allreduce") != std::string_view::npos) {
    collective.kind = Collective::Kind::kAllReduce;
  } else if (name.find("reduce_scatter") != std::string_view::npos) {
    collective.kind = Collective::Kind::kReduceScatter;
  }
  const auto* const group = std::ranges::find_if(arguments, &c10::IValue::isObject);
  // Without the typed accessor, the library also loads beside a torch that lacks c10d.
  collective.ranks =
      static_cast<c10d::ProcessGroup*>(group->toObjectRef().getSlot(0).toCapsule().get())
          ->getSize();
  std::prev(group)->visit([&](const c10::IValue& value) {
    if (value.isTensor()) {
      collective.is_flat = collective.is_flat && value.toTensor().dim() <= 1;
      // A scalar is a loss on its way into a log.
      collective.has_graph =
          collective.has_graph || (value.toTensor().requires_grad() && value.toTensor().dim() > 0);
    }
    return false;
  });
  return collective;
}

void observe(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (!is_forked_child()) {
    Ranks::note_collective(collective_of(op.operator_name().name,
                                         torch::jit::last(*stack, op.schema().arguments().size())));
  }
  op.redispatchBoxed(below_hook(keys), stack);
}

// Torch's functional collectives, and so DTensor's, end in these too.
const Hooks kHooks(
    c10::DispatchKey::BackendSelect,
    [](torch::Library& c10d) {
      for (const char* name :
           {"allreduce_", "allreduce_coalesced_", "reduce_", "reduce_scatter_",
            "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_", "allgather_",
            "_allgather_base_", "allgather_coalesced_", "allgather_into_tensor_coalesced_",
            "alltoall_", "alltoall_base_", "broadcast_", "gather_", "scatter_", "send", "recv_",
            "recv_any_source_"}) {
        c10d.impl(name, torch::CppFunction::makeFromBoxedFunction<observe>());
      }
    },
    "c10d");

}  // namespace
}  // namespace simmer::runtime
