// Copies and elementwise ops, by kernels generated for the layouts and dtypes at hand.
//
// Stock vectorises only where all operands are dense and of one dtype. Elsewhere it finds each
// element's address by itself, and dispatches on the dtypes for each element.

#include <cmath>
#include <utility>

#include "kernels/cuda/jit.h"
#include "kernels/pointwise/launches.h"

namespace simmer::kernels {
namespace {

/// Runs code of "references/ops/elementwise.cpp" and "references/ops/rearrangement.cpp". Naming
/// them in quotes puts them in the fingerprint.
Mapping mapping_of(const Case& c) { return static_cast<const MappingOp*>(c.op)->mapping(c); }

class PointwisePlan final : public Plan {
 public:
  using Step = std::pair<Kernel, PointwiseLaunch>;

  PointwisePlan(const Mapping& mapping, std::vector<Step> steps)
      : result_(mapping.result),
        inverts_scalar_(mapping.inverts_scalar),
        steps_(std::move(steps)) {}

  Outputs run(const Call& call, Memory& memory) const override {
    Outputs outputs;
    if (call.destinations.empty()) {
      outputs.push_back(memory.output(result_));
    }
    // First, since it moves a copy-on-write destination, which may be an input too.
    void* const result = (outputs.empty() ? *call.destinations[0] : outputs[0]).mutable_data_ptr();
    for (const auto& [kernel, launch] : steps_) {
      kernel.launch({.grid = dim3(launch.blocks), .block = dim3(launch.threads)},
                    arguments_of(launch, call, result));
    }
    return outputs;
  }

 private:
  PointwiseArguments arguments_of(const PointwiseLaunch& launch, const Call& call,
                                  void* result) const {
    PointwiseArguments arguments = launch.arguments;
    for (std::size_t part = 0; part < launch.parts.size(); ++part) {
      void** data = arguments.parts[part].data;
      for (const Loop::Operand& operand : launch.parts[part].operands) {
        void* const base = operand.input == Loop::Operand::kResult
                               ? result
                               : const_cast<void*>(call.inputs[operand.input]->const_data_ptr());
        *data++ = static_cast<char*>(base) + operand.offset_bytes;
      }
    }
    std::size_t operand = launch.parts.front().operands.size();
    for (const double scalar : call.scalars) {
      arguments.numbers[operand++] = static_cast<float>(inverts_scalar_ ? 1 / scalar : scalar);
    }
    return arguments;
  }

  TensorSpec result_;
  bool inverts_scalar_;
  std::vector<Step> steps_;
};

class Pointwise final : public JitImplementation {
 public:
  Pointwise()
      : JitImplementation(__FILE__, {.name = "pointwise", .exact = true, .compiles = true}) {}

  bool supports(const Case& c) const override { return has_pointwise_kernels(mapping_of(c)); }

  std::vector<Configuration> configurations(const Case& c) const override {
    return pointwise_configurations(mapping_of(c));
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const Mapping mapping = mapping_of(c);
    const auto launches =
        pointwise_launches(mapping, configuration, target_of(c.device).multiprocessors);
    std::vector<KernelSource> sources(launches.size());
    std::ranges::transform(launches, sources.begin(), &PointwiseLaunch::source);
    return {std::move(sources), [=](const Kernels& kernels) {
              std::vector<PointwisePlan::Step> steps;
              steps.reserve(launches.size());
              for (const PointwiseLaunch& launch : launches) {
                steps.emplace_back(kernels[steps.size()], launch);
              }
              return std::make_unique<PointwisePlan>(mapping, std::move(steps));
            }};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    const auto relative = [&](const char* name, std::int64_t usual) {
      const std::int64_t value = std::max<std::int64_t>(1, configuration.get(name, usual));
      return std::log2(static_cast<float>(value) / static_cast<float>(usual));
    };
    return {relative("threads", 256), relative("unroll", 2), relative("columns", 64),
            configuration.get("tables") != 0 ? 1.0F : 0.0F};
  }
};

const Registered<Pointwise> kRegistered({"pointwise"});

}  // namespace
}  // namespace simmer::kernels
