#include "runtime/gate/gate.h"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <thread>

// NOLINTBEGIN(readability-identifier-naming): the driver's names
extern "C" {
int cuCtxSynchronize();
int cuDriverGetVersion(int* version);
int cuFunctionOfALaterDriver(int a, int b, int c, int d, int e, int f, int g, float h, float i);
int cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t flags,
                        void* status);
}
// NOLINTEND(readability-identifier-naming)

namespace simmer::gate {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

int passes = 0;
int verdict = 0;

/// It uses the registers in which arguments come.
int count_pass() noexcept {
  ++passes;
  volatile double number = passes;
  number = std::pow(number, number + 0.5);
  return verdict;
}

template <typename Function>
Function* symbol(const char* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library, RTLD_NOW), name));
}

class Gate : public testing::Test {
 protected:
  void SetUp() override {
#ifndef __x86_64__
    GTEST_SKIP() << "the gate exists only on x86-64";
#endif
    [[maybe_unused]] static const bool is_open = [] {
      taken_earlier = symbol<int(void*)>("libcuda.so.1", "cuStreamSynchronize");
      open("libcuda.so.1", count_pass);
      return true;
    }();
    passes = verdict = 0;
  }

  static inline int (*taken_earlier)(void*) = nullptr;
};

TEST_F(Gate, SeesACallWhicheverWayItFoundItsFunction) {
  EXPECT_EQ(cuCtxSynchronize(), 0);  // bound as the program loaded
  EXPECT_EQ(passes, 1);
  EXPECT_EQ(taken_earlier(nullptr), 0);
  EXPECT_EQ(passes, 2);
  for (const std::uint64_t flags : {0, 2}) {  // the second is a function that is not exported
    void* function = nullptr;
    cuGetProcAddress_v2("cuStreamSynchronize", &function, 13000, flags, nullptr);
    EXPECT_EQ(reinterpret_cast<int (*)(void*)>(function)(nullptr), 0);
  }
  EXPECT_EQ(passes, 4);
  std::thread(cuCtxSynchronize).join();
  EXPECT_EQ(passes, 5);
}

TEST_F(Gate, WatchesAnUnknownFunctionAndKeepsItsArguments) {
  EXPECT_EQ(cuFunctionOfALaterDriver(1, 2, 3, 4, 5, 6, 7, 8, 9), 123456789);
  EXPECT_EQ(passes, 1);
}

TEST_F(Gate, AMovedInstructionStillFindsItsVariable) {
  EXPECT_EQ(symbol<int()>("libcuda.so.1", "cuMemFree")(), 1);
  EXPECT_EQ(passes, 1);
}

TEST_F(Gate, LetsQueriesPass) {
  int version = 0;
  cuDriverGetVersion(&version);
  EXPECT_EQ(version, 13000);
  EXPECT_EQ(passes, 0);
}

TEST_F(Gate, TheHandlersErrorTakesThePlaceOfTheCall) {
  verdict = 719;
  EXPECT_EQ(cuFunctionOfALaterDriver(1, 2, 3, 4, 5, 6, 7, 8, 9), 719);
}

TEST_F(Gate, LeavesADriverAloneThatItCannotWatchInFull) {
  const char* const odd = LIBRARIES "/mock_driver_of_odd_code/libcuda.so.1";
  EXPECT_THAT([&] { open(odd, count_pass); },
              ThrowsMessage<std::runtime_error>(HasSubstr("cuLaunchKernel begins with")));
  EXPECT_EQ(symbol<int()>(odd, "cuCtxSynchronize")(), 0);
  EXPECT_EQ(passes, 0);

  EXPECT_THAT([] { open(LIBRARIES "/mock_driver_in_use/libcuda.so.1", count_pass); },
              ThrowsMessage<std::runtime_error>(HasSubstr("in use before")));
  EXPECT_THAT([] { open("libabsent.so", count_pass); },
              ThrowsMessage<std::runtime_error>(HasSubstr("libabsent.so")));
}

}  // namespace
}  // namespace simmer::gate
