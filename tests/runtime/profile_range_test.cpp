#include <gmock/gmock.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
#define NVTX_STATIC_INJECTION_IMPL
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <mutex>
#include <set>
#include <string>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

// A profiler, linked in. It notes each range with those around it, as in "outer/inner".

std::mutex ranges_mutex;
std::set<std::string> ranges;
thread_local std::vector<std::string> open_ranges;

int push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* attributes) {
  open_ranges.push_back((open_ranges.empty() ? "" : open_ranges.back() + "/") +
                        attributes->message.ascii);
  const std::scoped_lock lock(ranges_mutex);
  ranges.insert(open_ranges.back());
  return 0;
}

int pop(nvtxDomainHandle_t /*domain*/) {
  open_ranges.pop_back();
  return 0;
}

int attach(NvtxGetExportTableFunc_t export_table) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

TEST_F(Tuning, AProfileShowsTrialsAndTheirSlots) {
  plant("quick", taking(0.5, right));
  tune_once();
  EXPECT_TRUE(open_ranges.empty());
  const std::scoped_lock lock(ranges_mutex);
  EXPECT_THAT(ranges,
              testing::IsSupersetOf({"trial doubling f32[2000]", "trial doubling f32[2000]/slot",
                                     "parked for a slot"}));
}

}  // namespace
}  // namespace simmer::test

extern "C" {
// NOLINTNEXTLINE(readability-identifier-naming)
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = simmer::test::attach;
}

#else

TEST(Profile, ShowsTrialsAndTheirSlots) { GTEST_SKIP() << "this build has no NVTX"; }

#endif
