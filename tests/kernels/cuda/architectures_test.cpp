// This torch's NVRTC compiles each implementation for every kind of GPU that Simmer supports.

#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "../helpers.h"
#include "references/core/text.h"

namespace simmer::test {
namespace {

/// Those of `simmer bench`: its list, and each op's typical case.
std::vector<Case> benchmarked_cases() {
  std::vector<Case> cases;
  std::ifstream list(std::filesystem::path(__FILE__).replace_filename(
      "../../../tools/commands/bench/cases/cuda.txt"));
  for (std::string line; std::getline(list, line);) {
    if (const auto [op, text] = split_once(line, ' '); !op.empty() && op != "#") {
      cases.push_back(gpu_case(op_named(std::string(op)), text));
    }
  }
  EXPECT_FALSE(cases.empty());
  for (const Op* op : Registry::built_in().ops()) {
    cases.push_back(op->typical_case({c10::kCUDA, 0}, at::kBFloat16, 8192, 4096, 1024));
  }
  std::erase_if(cases, [](const Case& c) { return !c.op->accepts(c); });
  return cases;
}

bool nvrtc_knows(int capability) {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtcGetSupportedArchs(known.data());
  return std::ranges::count(known, capability) > 0;
}

class Architecture : public testing::TestWithParam<int> {};

TEST_P(Architecture, EachImplementationCompiles) {
  const int capability = GetParam();
  if (!nvrtc_knows(capability)) {
    GTEST_SKIP() << "this NVRTC is older than sm_" << capability;
  }
  const AssumedGpu gpu(capability);
  using Sample = std::pair<const Implementation*, Case>;
  std::map<std::pair<std::string, std::string>, std::vector<Sample>> by_family_and_name;
  for (const Case& c : benchmarked_cases()) {
    for (const Implementation* one : Registry::built_in().implementations(*c.op)) {
      // A padded product asks cuBLASLt, which needs a GPU. Repitch's test compiles its kernel.
      const bool asks_a_library = c.op->family() == "matmul" && one->name() == "padded";
      if (dynamic_cast<const kernels::JitImplementation*>(one) != nullptr && !asks_a_library &&
          one->supports(c)) {
        by_family_and_name[{c.op->family(), one->name()}].emplace_back(one, c);
      }
    }
  }
  std::size_t compiled = 0;
  for (const auto& [name, samples] : by_family_and_name) {
    const auto& [one, c] = samples[capability % samples.size()];  // so that together they see more
    SCOPED_TRACE(one->name() + " on " + c.op->name() + " " + c.text());
    for (const auto& source : sources_of(*one, c, one->configurations(c).at(0))) {
      EXPECT_TRUE(kernels::compile(source, capability).starts_with("\177ELF"));
      ++compiled;
    }
  }
  EXPECT_GE(compiled, by_family_and_name.size());
  RecordProperty("kernels", static_cast<int>(compiled));
}

INSTANTIATE_TEST_SUITE_P(Sm, Architecture, testing::Values(80, 86, 89, 90, 100, 120),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace simmer::test
