#include "references/chain/plan.h"

#include <fmt/format.h>

#include <stdexcept>

#include "references/chain/replay.h"

namespace simmer::chain {

Outputs ChainPlan::run(const Call& call, Memory& memory) const {
  CaseCall bound(program_, call);
  Launch launch{.nodes = static_cast<int>(program_.nodes.size()), .stores = {0}};
  launch.elements.append(bound.lengths.begin(), bound.lengths.end());

  Outputs outputs;
  const std::vector<int> places = program_.places();
  for (int slot = 0; slot < std::ssize(places); ++slot) {
    const SlotType& type = program_.slots[slot];
    Placement& placement = launch.slots.emplace_back(Placement{Access::dense(bound.lengths[0])});
    if (!type.is_new) {
      placement.access =
          access_in(case_, program_.is_loaded(slot) ? case_.inputs[places[slot]]
                                                    : case_.destinations[places[slot]].spec);
    }
    for (std::size_t lane = 0; bound.returns(slot) && lane < bound.lengths.size(); ++lane) {
      const c10::IntArrayRef sizes =
          program_.is_on_lists() ? c10::IntArrayRef(bound.lengths[lane]) : loop_sizes(case_);
      outputs.push_back(memory.output(TensorSpec::contiguous(type.dtype, sizes)));
      bound.slots[slot].push_back(outputs.back());
    }
    for (const at::Tensor& tensor : bound.slots[slot]) {
      placement.addresses.push_back(reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()));
    }
    if (placement.addresses.empty()) {
      placement.addresses.push_back(0);
    } else if (const int node = program_.last_write(slot); node >= 0) {
      launch.stores[0] |= 1U << node;
    }
  }
  for (const Node& node : program_.nodes) {
    for (int count = node.numbers(); count > 0; --count) {
      const std::vector<double>& numbers = bound.numbers[launch.numbers.size()];
      PerLane<float>& lanes = launch.numbers.emplace_back();
      for (const double number : numbers) {
        lanes.push_back(kernel_number(*node.function, number));
      }
    }
  }
  if (const int error = this->launch(launch, current_stream(case_.device)); error != 0) {
    throw std::runtime_error(fmt::format("cannot launch a chain: CUDA error {}", error));
  }
  return outputs;
}

}  // namespace simmer::chain
