#pragma once

#include "references/core/implementation.h"

namespace simmer::tuner {

/// Stock as a plan, so that it can be timed like any other.
class StockPlan final : public Plan {
 public:
  explicit StockPlan(const Op& op) : op_(op) {}
  Outputs run(const Call& call, Memory& /*memory*/) const override { return op_.stock(call); }

 private:
  const Op& op_;
};

}  // namespace simmer::tuner
