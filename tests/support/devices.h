#pragma once

#include <ATen/Context.h>
#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <string>

#include "tuner/device/processor.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/trial/trial_context.h"

namespace simmer::test {

/// A test that runs once on the CPU and once on the GPU, where there is one.
class OnEachDevice : public testing::TestWithParam<c10::DeviceType> {
 protected:
  void SetUp() override {
    if (GetParam() == c10::kCUDA && !at::hasCUDA()) {
      GTEST_SKIP() << "needs a GPU";
    }
  }

  static c10::Device device() {
    return GetParam() == c10::kCUDA ? c10::Device(c10::kCUDA, 0) : c10::kCPU;
  }

  /// Runs `body` as the tuner's thread runs a trial.
  static void in_trial(c10::function_ref<void(tuner::TrialContext&)> body) {
    const tuner::QuietThread quiet;
    const auto processor = tuner::make_processor(device());
    const std::atomic<bool> stopping = false;
    tuner::TrialContext context(*processor, stopping);
    processor->run_trial([&] { body(context); });
    processor->rest();
  }
};

inline auto each_device() { return testing::Values(c10::kCPU, c10::kCUDA); }

inline std::string device_name(const testing::TestParamInfo<c10::DeviceType>& info) {
  return c10::DeviceTypeName(info.param, true);
}

}  // namespace simmer::test
