#include <ATen/Parallel.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <thread>
#include <vector>

#include "runtime/job.h"
#include "runtime/runtime.h"

namespace simmer::test {
namespace {

constexpr std::int64_t kWidth = 32;
constexpr std::int64_t kClasses = 1031;

nlohmann::json stats() { return nlohmann::json::parse(runtime::stats()); }

void train(std::int64_t rows) {
  const at::Tensor weight = at::randn({kClasses, kWidth}).requires_grad_();
  const at::Tensor hidden = at::layer_norm(at::randn({rows, kWidth}).requires_grad_(), {kWidth});
  const at::Tensor labels = at::randint(kClasses, {rows}, at::kLong);
  at::cross_entropy_loss(at::linear(hidden, weight), labels).backward();
  EXPECT_TRUE(weight.grad().isfinite().all().item().toBool());
}

/// The real hooks, called from threads that come and go while the tuner works.
TEST(WholeJob, ThreadsShareCasesAndBringNewOnes) {
  const TemporaryCache cache;
  setenv("SIMMER_CACHE_DIR", cache.locations().writable.c_str(), 1);
  setenv("SIMMER_DEVICES", "cpu", 1);
  setenv("SIMMER_BUDGET", "100", 1);
  at::set_num_threads(1);
  runtime::start();

  // Only so that a tuner which never gets there fails the test.
  const double deadline = tuner::now_us() + (300 * tuner::kSecond);
  for (std::int64_t round = 0; stats().at("cases_tuned") < 6; ++round) {
    ASSERT_LT(tuner::now_us(), deadline) << stats();
    std::vector<std::jthread> threads;
    for (const std::int64_t rows : {std::int64_t{64}, std::int64_t{64}, 65 + (round % 50)}) {
      threads.emplace_back([rows] {
        at::set_num_threads(1);
        for (int step = 0; step < 5; ++step) {
          train(rows);
          std::this_thread::yield();
        }
      });
    }
  }
  runtime::stop();
  EXPECT_EQ(stats().at("troubles"), 0);
}

}  // namespace
}  // namespace simmer::test
