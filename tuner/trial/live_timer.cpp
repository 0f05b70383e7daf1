#include "tuner/trial/live_timer.h"

#include <c10/util/ScopeExit.h>

#include "tuner/history/device_state.h"
#include "tuner/trial/stock_plan.h"

namespace simmer::tuner {

LiveTimer::LiveTimer(CaseState& state, TrialContext& context)
    : state_(state),
      context_(context),
      start_(context.processor().make_marker()),
      end_(context.processor().make_marker()) {}

Outputs LiveTimer::run(CaseState& state, const Plan& plan, const Call& call, Memory& memory) {
  Outputs outputs;
  const auto run_timed = [&](LiveTimer& timer) {
    timer.start_->place();
    outputs = plan.run(call, memory);
    timer.end_->place();
    timer.timed_ = &plan;
  };
  if (state.timers.has_request() && !state.site.processor().is_capturing() &&
      state.timers.answer(run_timed)) {
    return outputs;
  }
  return plan.run(call, memory);
}

Timing LiveTimer::measure(const Plan& plan, double patience_us) {
  constexpr std::size_t kReadings = 7;
  Timing timing;
  double deadline = now_us() + patience_us;
  while (timing.count() < kReadings) {
    timed_ = nullptr;
    state_.timers.post(*this);
    if (now_us() > deadline ||
        !context_.await([&] { return state_.timers.is_answered(); }, patience_us)) {
      throw Interrupted("the job did not call the case");
    }
    // Passes still in flight keep the choice that they began with.
    if (timed_ == &plan) {
      context_.await(*end_);
      timing.add(end_->us_since(*start_), 0);
      deadline = now_us() + patience_us;
    }
  }
  return timing;
}

LiveReadings time_live(CaseState& state, TrialContext& context) {
  const Choice winner = state.choices.newest().choice;
  const double patience_us = state.activity.patience_us(coarse_now_us());
  LiveTimer timer(state, context);
  const Timing ours = timer.measure(*winner.plan, patience_us);
  if (ours.cost_us() < winner.stock_us) {
    return {ours.cost_us()};
  }
  const auto stock = std::make_shared<StockPlan>(*state.c.op);
  state.choices.publish({.plan = stock, .evidence = Evidence::kMeasured});
  auto reinstate = c10::make_scope_exit([&] { state.choices.publish(winner); });
  const Timing theirs = timer.measure(*stock, patience_us);
  if (theirs.beats(ours)) {
    reinstate.release();
  }
  return {ours.cost_us(), theirs.cost_us(), theirs.beats(ours)};
}

}  // namespace simmer::tuner
