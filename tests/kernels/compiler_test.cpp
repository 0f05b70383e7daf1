#include "kernels/cuda/compiler.h"

#include <gmock/gmock.h>
#include <nvrtc.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <vector>

namespace simmer::kernels {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string compiled_for(int capability) {
  return compile({"set", "", {"set.cu", "extern \"C\" __global__ void set(int* x) { *x = 1; }"}},
                 capability);
}

int newest_architecture() {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::vector<int> architectures(count);
  nvrtcGetSupportedArchs(architectures.data());
  return std::ranges::max(architectures);
}

TEST(Compiler, ALaterGpuOfAKnownMajorVersionGetsTheNearestMachineCode) {
  EXPECT_THAT(compiled_for(99), StartsWith("\177ELF"));
  EXPECT_EQ(compiled_for(99), compiled_for(90));
  EXPECT_EQ(compiled_for(85), compiled_for(80));
  EXPECT_NE(compiled_for(86), compiled_for(80));
  EXPECT_THAT(compiled_for(107), StartsWith("\177ELF"));
}

TEST(Compiler, AGpuOfALaterMajorVersionGetsPtx) {
  const std::string ptx = compiled_for(newest_architecture() + 10);
  EXPECT_THAT(ptx, HasSubstr(".target sm_" + std::to_string(newest_architecture())));
  EXPECT_THAT(ptx, HasSubstr(".entry set"));
  EXPECT_EQ(ptx.back(), '\0') << "the driver takes PTX as a C string";
}

TEST(Compiler, AGpuThatIsTooOldIsNamed) {
  EXPECT_THAT([] { compiled_for(35); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("sm_35")));
}

TEST(Compiler, FindsTheHeadersThatHeadersIncludeAndNoOthers) {
  const KernelSource source{
      "set", "", {"set.cu", "#include \"kernels/cuda/rows/exponentials.cuh\""}};
  std::vector<std::string> names;
  for (const SourceFile& header : source.headers()) {
    names.emplace_back(header.name);
  }
  EXPECT_THAT(names, testing::UnorderedElementsAre(
                         "kernels/cuda/rows/exponentials.cuh", "kernels/cuda/rows/row.cuh",
                         "kernels/cuda/ports.cuh", "kernels/cuda/words.cuh"));
  EXPECT_THAT([] { embedded("kernels/rope/absent.cu"); },
              testing::ThrowsMessage<std::logic_error>(HasSubstr("kernels/rope/absent.cu")));
}

TEST(Compiler, LeavesTheStackLimitAlone) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_STACK, &before), 0);
  const rlimit lowered{std::min<rlim_t>(before.rlim_max / 2, 8 << 20), before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_STACK, &lowered), 0);

  auto compilation = std::async(std::launch::async, compiled_for, 90);
  rlim_t highest = 0;
  do {
    rlimit now{};
    getrlimit(RLIMIT_STACK, &now);
    highest = std::max(highest, now.rlim_cur);
  } while (compilation.wait_for(std::chrono::microseconds(100)) != std::future_status::ready);
  setrlimit(RLIMIT_STACK, &before);
  EXPECT_FALSE(compilation.get().empty());
  EXPECT_EQ(highest, lowered.rlim_cur);
}

}  // namespace
}  // namespace simmer::kernels
