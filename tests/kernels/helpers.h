#pragma once

#include <array>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/common/target.h"
#include "support/conformance.h"
#include "support/devices.h"

#ifndef SIMMER_CPU_ONLY
#include "kernels/cuda/jit.h"
#endif

namespace simmer::test {

inline std::vector<const Op*> ops_of_family(const std::string& family) {
  std::vector<const Op*> ops = Registry::built_in().ops();
  std::erase_if(ops, [&](const Op* op) { return op->family() != family; });
  EXPECT_FALSE(ops.empty()) << family;
  return ops;
}

inline const Implementation& implementation_named(const Op& op, const std::string& name) {
  for (const Implementation* implementation : Registry::built_in().implementations(op)) {
    if (implementation->name() == name) {
      return *implementation;
    }
  }
  throw std::invalid_argument(op.name() + " has no implementation " + name);
}

inline Case gpu_case(const Op& op, std::string_view text) {
  return Case::parse(op, {c10::kCUDA, 0}, text);
}

inline void expect_refused(const Op& op, std::initializer_list<const char*> cases) {
  for (const char* text : cases) {
    EXPECT_FALSE(op.accepts(gpu_case(op, text))) << op.name() << " " << text;
  }
}

/// Picks among its arguments at random, and the same way on every run.
class Picker {
 public:
  template <typename... Options>
  auto operator()(const Options&... options) {
    return std::array{std::decay_t<const Options>(options)...}.at(random_() % sizeof...(options));
  }

 private:
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
};

class KernelTest : public OnEachDevice {
 protected:
  /// Each case conforms in up to `most` configurations of every implementation, or `only` of that.
  static void expect_served(const std::vector<Case>& cases, std::size_t most,
                            std::string_view only = {}) {
    in_trial([&](auto& context) {
      for (const Case& c : cases) {
        EXPECT_GT(expect_conformance(*c.op, c.text(), context, most, only), 0) << c.text();
      }
    });
  }
};

/// While it lives, every device is taken for a GPU of this compute capability.
class AssumedGpu {
 public:
  explicit AssumedGpu(int capability) {
    kernels::assumed_target() = kernels::Target::of_kind(capability, 132);
  }
  ~AssumedGpu() { kernels::assumed_target().reset(); }
  AssumedGpu(const AssumedGpu&) = delete;
  AssumedGpu& operator=(const AssumedGpu&) = delete;
};

#ifndef SIMMER_CPU_ONLY
/// What NVRTC would compile for a supported case: nothing if the implementation has no kernels of
/// its own, or refuses the configuration. Needs a GPU or an AssumedGpu.
inline std::vector<kernels::KernelSource> sources_of(const Implementation& implementation,
                                                     const Case& c,
                                                     const Configuration& configuration) {
  const auto* const jit = dynamic_cast<const kernels::JitImplementation*>(&implementation);
  return jit != nullptr ? jit->program(c, configuration).sources
                        : std::vector<kernels::KernelSource>();
}

/// Compiles the case's kernels in a configuration, by default the first, and returns their sources.
inline std::vector<kernels::KernelSource> expect_compiled(const std::string& name, const Case& c,
                                                          int capability,
                                                          std::string_view configuration = {}) {
  const AssumedGpu gpu(capability);
  const Implementation& implementation = implementation_named(*c.op, name);
  auto sources = sources_of(implementation, c,
                            configuration.empty() ? implementation.configurations(c).at(0)
                                                  : Configuration::parse(configuration));
  EXPECT_FALSE(sources.empty()) << c.op->name() << " " << c.text();
  for (const kernels::KernelSource& source : sources) {
    EXPECT_TRUE(kernels::compile(source, capability).starts_with("\177ELF")) << c.text();
  }
  return sources;
}
#endif

}  // namespace simmer::test
