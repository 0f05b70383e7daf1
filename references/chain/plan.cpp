#include "references/chain/plan.h"

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <functional>
#include <stdexcept>

namespace simmer::chain {
namespace {

std::uintptr_t address_of(const at::Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
}

/// That of a contiguous result, in as many dimensions as its type has.
Access access_of_result(const SlotType& type, c10::IntArrayRef sizes) {
  Access access{.rank = type.rank};
  std::int64_t left = c10::multiply_integers(sizes);
  std::int64_t stride = 1;
  for (int dim = 0; dim < access.rank; ++dim) {
    access.sizes[dim] = dim == access.rank - 1 ? left : sizes[sizes.size() - 1 - dim];
    left /= access.sizes[dim];
    if (dim > 0 || !type.repeats) {
      access.strides[dim] = stride;
      stride *= access.sizes[dim];
    }
  }
  return access;
}

void allocate_result(const Program& program, int slot, CaseCall& bound, Memory& memory) {
  const SlotType& type = program.slots[slot];
  for (std::size_t lane = 0; lane < bound.lengths.size(); ++lane) {
    c10::DimVector sizes(program.is_on_lists() ? bound.lengths[lane] : bound.sizes);
    sizes.back() = type.repeats ? 1 : sizes.back();
    bound.slots[slot].push_back(memory.output(TensorSpec::contiguous(type.dtype, sizes)));
  }
}

void add_numbers_and_windows(const Program& program, const CaseCall& bound, Launch& launch) {
  for (const Node& node : program.nodes) {
    for (const int slot : node.used()) {
      if (slot == Node::kNumber) {
        const std::vector<double>& numbers = bound.numbers[launch.numbers.size()];
        PerLane<float>& lanes = launch.numbers.emplace_back();
        for (const double number : numbers) {
          lanes.push_back(kernel_number(*node.function, number));
        }
      } else if (auto& [access, addresses] = launch.slots[slot]; access.is_window()) {
        std::tie(access.begin, access.end) = window_in_case(node, slot, bound.sizes.back());
        addresses[0] += access.begin * c10::elementSize(program.slots[slot].dtype);
      }
    }
  }
}

/// Takes the one call of a trial's anchor.
class TrialHost final : public Host {
 public:
  TrialHost(const Ports& ports, std::function<void(const Kept&)> launch)
      : ports_(ports), launch_(std::move(launch)) {}

  bool wants(const Anchor& anchor) const override { return anchor.ports == ports_; }

  Outputs serve(const std::shared_ptr<const Anchor>& /*anchor*/, const Call& /*call*/,
                Memory& memory, Keep keep) override {
    Kept kept = keep(memory);
    launch_(kept);
    has_served = true;
    return std::move(kept.outputs);
  }

  bool has_served = false;

 private:
  Ports ports_;
  std::function<void(const Kept&)> launch_;
};

}  // namespace

std::shared_ptr<const Plan> plan_of(const Anchor& anchor) {
  std::shared_ptr<const Plan> plan =
      anchor.implementation->supports(anchor.c)
          ? anchor.implementation->prepare(anchor.c, anchor.configuration, Wait::kYes)
          : nullptr;
  if (!plan) {
    throw std::runtime_error("a chain's anchor does not suit its case");
  }
  return plan;
}

Launch ChainPlan::launch_of(CaseCall& bound, Memory& memory) const {
  const bool is_whole = bound.nodes == std::ssize(program_.nodes);
  const Program part = is_whole ? Program() : program_.head();
  const Program& launched = is_whole ? program_ : part;
  Launch launch{.nodes = bound.nodes, .stores = {0}, .philox = kPhiloxOfCases};
  launch.elements.append(bound.lengths.begin(), bound.lengths.end());

  const std::vector<int> places = program_.places();
  for (int slot = 0; slot < std::ssize(launched.slots); ++slot) {
    const SlotType& type = program_.slots[slot];
    const int writer = launched.last_write(slot);
    const bool is_port =
        program_.anchor && is_whole && slot == program_.nodes[program_.head_size()].result;
    Placement& placement = launch.slots.emplace_back();
    if (type.is_new) {
      placement.access = access_of_result(type, bound.sizes);
    } else {
      const TensorSpec& spec = program_.is_loaded(slot) ? case_.inputs[places[slot]]
                                                        : case_.destinations[places[slot]].spec;
      placement.access = access_in(case_, spec, program_.is_window(slot));
    }
    if (bound.returns(slot) && !is_port) {
      allocate_result(program_, slot, bound, memory);
    }
    for (const at::Tensor& tensor : bound.slots[slot]) {
      placement.addresses.push_back(address_of(tensor));
    }
    if (placement.addresses.empty()) {
      placement.addresses.push_back(0);
    }
    if (writer >= 0 && (!type.is_new || bound.returns(slot))) {
      launch.stores[0] |= std::uint64_t{1}
                          << Program::store_bit(program_.nodes[writer], writer, slot);
    }
  }
  add_numbers_and_windows(launched, bound, launch);
  return launch;
}

void ChainPlan::make(const Launch& launch) const {
  if (const int error = this->launch(launch, current_stream(case_.device)); error != 0) {
    throw std::runtime_error(fmt::format("cannot launch a chain: CUDA error {}", error));
  }
}

Outputs ChainPlan::run(const Call& call, Memory& memory) const {
  CaseCall bound(program_, call);
  Launch launch = launch_of(bound, memory);
  if (!program_.anchor || bound.extent == CaseCall::kHead) {
    make(launch);
    return bound.results();
  }
  std::call_once(has_anchors_plan_, [&] { anchors_plan_ = plan_of(*program_.anchor); });
  const Ports& ports = program_.anchor->ports;
  TrialHost host(ports, [&](const Host::Kept& kept) {
    if (ports.result != Ports::kNone) {
      const int slot = program_.nodes[program_.head_size()].result;
      launch.slots[slot].addresses = {address_of(kept.outputs[ports.result])};
    }
    launch.anchored = kept.launches;
    make(launch);
  });
  memory.host = &host;
  const auto leave = c10::make_scope_exit([&] { memory.host = nullptr; });
  bound.run_anchor(*anchors_plan_, memory);
  if (!host.has_served) {
    throw std::runtime_error("a chain's anchor has no such ports");
  }
  return bound.results();
}

}  // namespace simmer::chain
