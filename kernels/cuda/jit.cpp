#include "kernels/cuda/jit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/cuda/kept_launches.h"
#include "references/chain/texts.h"

namespace simmer::kernels {
namespace {

class OfferingPlan final : public Plan {
 public:
  OfferingPlan(Kernel anchor, std::unique_ptr<Plan> plan)
      : anchor_(std::move(anchor)), plan_(std::move(plan)) {}

  Outputs run(const Call& call, Memory& memory) const override {
    return offer(anchor_, call, memory, [&](Memory& given) { return plan_->run(call, given); });
  }

 private:
  Kernel anchor_;
  std::unique_ptr<Plan> plan_;
};

std::shared_ptr<const chain::Anchor> completed(chain::Anchor anchor, const KernelSource& source) {
  anchor.rereads = source.rereads;
  anchor.kind = kind_of(anchor, source);
  return std::make_shared<const chain::Anchor>(std::move(anchor));
}

}  // namespace

std::int64_t kind_of(const chain::Anchor& anchor, const KernelSource& source) {
  return chain::number_for(fmt::format(
      "{} {} {} {}", anchor.text(), anchor.c.op->class_of(anchor.c), source.entry, source.prelude));
}

Outputs offer(const Kernel& anchor, const Call& call, Memory& memory,
              c10::function_ref<Outputs(Memory&)> plan) {
  if (memory.host == nullptr || !anchor.anchor || !memory.host->wants(*anchor.anchor)) {
    return plan(memory);
  }
  return memory.host->serve(anchor.anchor, call, memory, [&](Memory& given) {
    return KeptLaunches::keep(anchor.anchor->c.device, given, plan);
  });
}

std::string JitImplementation::fingerprint() const {
  return fmt::format("{} {}", source_hash(file_), compiler_version());
}

std::unique_ptr<Plan> JitImplementation::prepare(const Case& c, const Configuration& configuration,
                                                 Wait wait) const {
  const auto [sources, plan, offers_by_itself] = program(c, configuration);
  Kernels kernels;
  for (const KernelSource& source : sources) {
    const auto kernel = Kernel::load(source, c.device, wait);
    if (!kernel) {
      return nullptr;
    }
    kernels.push_back(*kernel);
    if (source.ports) {
      kernels.back().anchor = completed({c, this, configuration, *source.ports}, source);
    }
  }
  if (kernels.empty()) {
    return nullptr;
  }
  if (kernels[0].anchor && !offers_by_itself) {
    return std::make_unique<OfferingPlan>(kernels[0], plan(kernels));
  }
  return plan(kernels);
}

float log2_parameter(const Configuration& configuration, std::string_view name) {
  return std::log2(static_cast<float>(std::max<std::int64_t>(1, configuration.get(name))));
}

}  // namespace simmer::kernels
