#include "runtime/serve/epoch_tracker.h"

#include <ATen/ops/ones.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/custom_function.h>

#include <thread>

#include "support/scripted_clock.h"

namespace simmer::runtime {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using tuner::ChoiceHistory;
using tuner::Epoch;

thread_local std::shared_ptr<EpochTracker> tracker;

Epoch epoch_here() {
  static test::ScriptedClock time;
  if (!tracker) {
    tracker = EpochTracker::create(time.clock());
  }
  return tracker->epoch();
}

Epoch publish() {
  ChoiceHistory history;
  history.publish({});
  history.publish({});
  return ChoiceHistory::latest_epoch();
}

/// Stands for a checkpointed region with two calls, between which the tuner publishes a choice.
struct Region : torch::autograd::Function<Region> {
  struct Epochs {
    std::vector<Epoch> forward;
    Epoch recomputed = 0;
  };
  static inline std::vector<Epochs> seen;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x) {
    context->saved_data["index"] = static_cast<std::int64_t>(seen.size());
    const Epoch first = epoch_here();
    publish();
    seen.push_back({{first, epoch_here()}});
    return x.mul(2);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    seen.at(context->saved_data["index"].toInt()).recomputed = epoch_here();
    return gradients;
  }
};

at::Tensor run_region() { return Region::apply(at::ones({}).set_requires_grad(true)); }

void expect_each_region_kept_its_epoch() {
  for (const auto& [forward, recomputed] : Region::seen) {
    EXPECT_EQ(forward[1], forward[0]);
    EXPECT_EQ(recomputed, forward[0]);
  }
}

class EpochTracking : public testing::Test {
 protected:
  /// Other threads find only a thread's newest tracker, and other tests make their own.
  EpochTracking() {
    tracker.reset();
    Region::seen.clear();
  }
};

TEST_F(EpochTracking, OutsideRegionsANewChoiceHoldsAtOnce) {
  epoch_here();
  const Epoch published = publish();
  EXPECT_EQ(epoch_here(), published);
  const c10::InferenceMode inference;
  const Epoch next = publish();
  EXPECT_EQ(epoch_here(), next);
}

TEST_F(EpochTracking, TheFirstOpsGradientCatchesUpWhereOneThreadRunsBothPasses) {
  const auto epoch_of_gradient = [] {
    Epoch epoch = 0;
    const at::Tensor result = at::ones({}).set_requires_grad(true).neg();
    epoch_here();
    result.register_hook([&](const at::Tensor& /*gradient*/) { epoch = epoch_here(); });
    result.backward();
    return epoch;
  };
  epoch_of_gradient();
  const Epoch published = publish();
  EXPECT_EQ(epoch_of_gradient(), published);
}

TEST_F(EpochTracking, InAPipelineEachPassIsRecomputedAsItFirstRanAndChoicesStillAdvance) {
  std::deque<at::Tensor> in_flight{run_region(), run_region()};
  for (int step = 0; step < 4; ++step) {
    in_flight.push_back(run_region());
    in_flight.front().backward();
    in_flight.pop_front();
  }
  for (const at::Tensor& loss : in_flight) {
    loss.backward();
  }
  expect_each_region_kept_its_epoch();
  EXPECT_GT(Region::seen.back().forward[0], Region::seen.front().forward[0]);
}

TEST_F(EpochTracking, ABackwardPassOnAnotherThreadFollowsTheForwardOne) {
  const at::Tensor early = run_region();
  epoch_here();
  const at::Tensor late = run_region();
  std::thread([&] {
    late.backward();
    early.backward();
  }).join();
  expect_each_region_kept_its_epoch();
  EXPECT_GT(Region::seen[1].forward[0], Region::seen[0].forward[0]);
}

}  // namespace
}  // namespace simmer::runtime
