#pragma once

#include <ATen/ops/randn.h>

#include "runtime/job.h"
#include "runtime/scripted.h"

namespace simmer::test {

inline at::Tensor right(const at::Tensor& x) { return x.add(x); }

class Tuning : public testing::Test {
 protected:
  void plant(const std::string& name, Body body, const std::string& fingerprint = "1") {
    registry.add(op, std::make_shared<Planted>(Implementation::Traits{name, c10::kCPU},
                                               std::move(body), fingerprint));
  }

  Job start(tuner::Settings settings = {.budget_percent = 100}) {
    return {registry, cache.locations(), std::move(settings)};
  }

  /// A step that makes one call and checks its result.
  std::function<void()> step(Job& job, std::int64_t size = 2000, double scale = 1) {
    return [this, &job, size, scale] {
      Operands operands;
      operands.inputs = {at::randn({size}).mul(scale)};
      EXPECT_TRUE(job.call(op, operands).equal(right(operands.inputs[0])));
    };
  }

  void tune_once() {
    Job job = start();
    job.train_until_idle(step(job));
  }

  std::string winner() const { return cache.records().at(0).winner; }

  std::string reason_for(const std::string& name) const {
    const auto findings = cache.records().at(0).findings;
    const auto found = std::ranges::find(findings, name, &cache::Finding::implementation);
    return found == findings.end() ? "no finding" : found->reason;
  }

  Doubling op;
  Registry registry;
  TemporaryCache cache;
};

}  // namespace simmer::test
