#include "tuner/trial/live_calls.h"

#include <c10/util/ScopeExit.h>

#include "tuner/stats/log.h"

namespace simmer::tuner {

Snapshot::Snapshot(CaseState& state, TrialContext& context)
    : state_(state),
      context_(context),
      shadow_(state.c),
      copied_(context.processor().make_event()) {
  context.finish();  // or the poison could land after the job's copy
  state.snapshots.post(*this);
}

Snapshot::~Snapshot() {
  state_.snapshots.withdraw();
  try {
    copied_->hold_stream();  // the memory must not be reused before the job has written it
  } catch (const std::exception& error) {
    log::debug(log::summary(error));
  }
}

void Snapshot::offer(CaseState& state, const Call& call) {
  const Processor& processor = state.processor();
  if (processor.is_capturing()) {
    return;
  }
  state.snapshots.answer([&](Snapshot& snapshot) {
    Operands& operands = snapshot.shadow_.operands();
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (const TensorSpec& spec = state.c.inputs[i]; spec.defined()) {
        processor.copy(operands.inputs[i].mutable_data_ptr(), call.inputs[i]->const_data_ptr(),
                       spec.span() * spec.element_size());
      }
    }
    operands.scalars.assign(call.scalars.begin(), call.scalars.end());
    snapshot.copied_->place();
    snapshot.is_filled_ = true;
  });
}

Shadow* Snapshot::await(double timeout_us, std::optional<std::int64_t> steps) {
  const std::int64_t first_step = context_.optimizer_steps();
  const auto is_over = [&] {
    return state_.snapshots.is_answered() ||
           (steps && context_.optimizer_steps() >= first_step + *steps);
  };
  context_.await(is_over, timeout_us);
  if (!state_.snapshots.is_answered() || !is_filled_) {
    return nullptr;
  }
  context_.await(*copied_);
  return &shadow_;
}

LiveTimer::LiveTimer(CaseState& state, TrialContext& context)
    : state_(state),
      context_(context),
      start_(context.processor().make_event()),
      end_(context.processor().make_event()) {}

Outputs LiveTimer::run(CaseState& state, const Plan& plan, const Call& call, Memory& memory) {
  Outputs outputs;
  const auto run_timed = [&](LiveTimer& timer) {
    timer.start_->place();
    outputs = plan.run(call, memory);
    timer.end_->place();
    timer.timed_ = &plan;
  };
  if (state.timers.has_request() && !state.processor().is_capturing() &&
      state.timers.answer(run_timed)) {
    return outputs;
  }
  return plan.run(call, memory);
}

Timing LiveTimer::measure(const Plan& plan, double patience_us) {
  constexpr std::size_t kReadings = 7;
  const Clock clock = context_.clock();
  Timing timing;
  double deadline = clock.now_us() + patience_us;
  while (timing.count() < kReadings) {
    timed_ = nullptr;
    state_.timers.post(*this);
    if (clock.now_us() > deadline ||
        !context_.await([&] { return state_.timers.is_answered(); }, patience_us)) {
      throw Interrupted("the job did not call the case");
    }
    // Passes still in flight keep the choice that they began with.
    if (timed_ == &plan) {
      context_.await(*end_);
      timing.add(end_->us_since(*start_), 0);
      deadline = clock.now_us() + patience_us;
    }
  }
  return timing;
}

LiveReadings time_live(CaseState& state, TrialContext& context) {
  const Choice winner = state.choices.newest().choice;
  const double patience_us = state.activity.patience_us(context.clock().coarse_now_us());
  LiveTimer timer(state, context);
  const Timing ours = timer.measure(*winner.plan, patience_us);
  // A trial may have timed a backward pass too, and a live reading never does. Where the job's data
  // can undo the lead, it is plain only if it holds against the least that a forward pass takes.
  constexpr double kLeastForwardShare = 0.25;
  const Implementation* const implementation = winner.candidate.implementation;
  const bool skips_work = implementation != nullptr && implementation->traits().skips_work;
  if (ours.cost_us() < winner.stock_us * (skips_work ? kLeastForwardShare : 1) &&
      !state.c.op->stock_searches(state.c)) {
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
