#include "tuner/gain/gain_meter.h"

#include <ATen/record_function.h>
#include <c10/util/hash.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <utility>

#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

std::optional<WhyUnmeasured> objection_of(const Settings& settings) {
  // A forced implementation is to serve every call that it can.
  const auto is_ours = [](const auto& forced) { return forced.second != kStock; };
  if (!settings.measure || std::ranges::any_of(settings.forced, is_ours)) {
    return WhyUnmeasured::kOff;
  }
  // A deterministic job that tunes has only exact implementations, so it may be sampled.
  return settings.mode == Mode::kFrozen && !settings.exact
             ? std::optional(WhyUnmeasured::kWouldChangeBits)
             : std::nullopt;
}

/// 0 for a call that is no landmark.
double landmark_flops(const CaseState& state) {
  constexpr double kLeastFlopsPerByte = 8;
  if (state.landmark_flops < 0) {
    const bool is_known = state.class_activity && !state.c.op->declaration().is_representative;
    const Work work = is_known ? state.c.op->work(state.c) : Work();
    state.landmark_flops =
        work.tensor_cores || work.flops > kLeastFlopsPerByte * work.bytes ? work.flops : 0;
  }
  return state.landmark_flops;
}

}  // namespace

GainMeter::GainMeter(const Settings& settings, Counters& counters, ChoiceLogger& logger,
                     Clock clock, std::function<void()> wake)
    : counters_(counters),
      logger_(logger),
      clock_(clock),
      wake_(std::move(wake)),
      is_allowed_(!objection_of(settings)),
      has_ranks_(settings.ranks > 1) {
  counters_.note_unmeasured(objection_of(settings).value_or(WhyUnmeasured::kTooShort));
}

void GainMeter::on_optimizer(bool has_ranks, bool is_tuning) {
  {
    const std::scoped_lock lock(mutex_);
    has_ranks_ = has_ranks_ || has_ranks;
    schedule_.note_optimizer(age_us());
    if (attempt_) {
      on_boundary(attempt_->finder.on_optimizer());
    }
    if (has_ranks_ && schedule_.is_due_on_all_ranks()) {
      begin(is_tuning);
    }
  }
  consider(is_tuning);
}

void GainMeter::consider(bool is_tuning) {
  const std::scoped_lock lock(mutex_);
  if (!has_ranks_ && !attempt_ &&
      (schedule_.is_due(age_us(), is_tuning) || (is_urgent_ && !has_tried_)) &&
      counters_.has_left_stock()) {
    begin(is_tuning);
  }
}

void GainMeter::begin(bool is_tuning) {
  schedule_.note_sample(age_us(), has_ranks_ || !is_tuning);
  if (!is_allowed_ || pauses_ > 0 || attempt_) {
    return;
  }
  has_tried_ = true;
  attempt_ = std::make_unique<Attempt>();
  attempt_->follows_optimizer = schedule_.follows_optimizer(age_us());
  attempt_->interrupts_tuning = is_tuning;
  attempt_->last_mark_us = age_us();
  attempt_->longest_step_us = schedule_.usual_step_us(age_us());
  is_sampling_ = true;
  let_stock_serve(false);
  wake_();
}

void GainMeter::on_call(const CaseState& state, Epoch epoch) try {
  const double flops = landmark_flops(state);
  const bool is_new_to_stock = state.c.op->declaration().records_graph &&
                               state.activity.calls.get() <= state.replaced_calls.get() + 1;
  if (flops == 0 && !is_new_to_stock) {
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (!attempt_ || !is_sampling()) {
    return;
  }
  attempt_->may_need_more_memory = attempt_->may_need_more_memory || is_new_to_stock;
  if (flops > 0) {
    on_landmark(state, epoch, flops);
  }
} catch (const std::exception& error) {
  log::debug("cannot measure the gain: " + log::summary(error));
  const std::scoped_lock lock(mutex_);
  give_up(WhyUnmeasured::kNoSteps);
}

void GainMeter::on_landmark(const CaseState& state, Epoch epoch, double flops) {
  const auto node = torch::autograd::get_current_node();
  if (node) {
    attempt_->finder.on_backward(node->thread_id());
  } else if (!attempt_->follows_optimizer) {
    on_boundary(attempt_->finder.on_call(at::RecordFunction::currentThreadId(),
                                         c10::get_hash(state.c.op, flops)));
  }
  if (attempt_ && attempt_->has_step_ended && !node &&
      (!attempt_->sample || &attempt_->sample->processor() == &state.processor())) {
    attempt_->has_step_ended = false;
    mark(state.processor(), epoch);
  }
  if (attempt_ && attempt_->sample) {
    attempt_->sample->add_work(flops);
  }
}

void GainMeter::on_boundary(std::optional<steps::Boundary> boundary) {
  // The layers of a model repeat too, until a longer sequence shows.
  constexpr double kShortestSequenceUs = 2 * kSecond;
  if (!boundary || !is_sampling()) {
    return;
  }
  if (boundary->steps == 0) {
    if (attempt_->sample && attempt_->sample->block() > 0) {
      give_up(WhyUnmeasured::kStepsDiffer);
      return;
    }
    attempt_->sample.reset();
    attempt_->sequence_since_us = age_us();
  }
  attempt_->has_step_ended = boundary->sign != steps::Sign::kSequence ||
                             age_us() - attempt_->sequence_since_us > kShortestSequenceUs;
}

void GainMeter::mark(Processor& processor, Epoch epoch) {
  Attempt& attempt = *attempt_;
  if (processor.is_capturing()) {
    give_up(WhyUnmeasured::kNoSteps);
    return;
  }
  if (!attempt.sample) {
    attempt.sample = std::make_unique<StepSample>(processor);
    attempt.estimate_before_us = estimate_us();
    attempt.served_before = counters_.calls().replaced + counters_.fused_calls.get();
  } else if (stock_.was_on(epoch) != stock_.is_on()) {
    return;  // this thread has yet to take up the change, so the step that settles goes on
  }
  StepSample& sample = *attempt.sample;
  const double step_us = age_us() - std::exchange(attempt.last_mark_us, age_us());
  attempt.longest_step_us = std::max(attempt.longest_step_us, step_us);
  if (sample.step() == 0 && !has_ranks_) {
    sample.fit_to(step_us);
  }
  sample.mark();
  counters_.sampled_steps.add();
  if (!sample.are_steps_alike()) {
    give_up(WhyUnmeasured::kStepsDiffer);
  } else if (sample.is_whole()) {
    is_sampling_ = false;
    let_stock_serve(stands_aside_);
  } else if (sample.step() != sample.steps_per_block() || may_go_on()) {
    let_stock_serve(sample.is_for_stock());
  }
}

bool GainMeter::may_go_on() {
  Attempt& attempt = *attempt_;
  attempt.estimated_us_per_step =
      (estimate_us() - attempt.estimate_before_us) / attempt.sample->steps_per_block();
  if (counters_.calls().replaced + counters_.fused_calls.get() == attempt.served_before) {
    end();  // these steps are stock's anyway
  } else if (attempt.may_need_more_memory && !attempt.sample->processor().has_room_to_double()) {
    give_up(WhyUnmeasured::kNoMemory);
  }
  return attempt_ != nullptr;
}

bool GainMeter::is_overdue() const {
  constexpr double kPatienceUs = 5 * kSecond;
  return age_us() - attempt_->last_mark_us > kPatienceUs + (4 * attempt_->longest_step_us);
}

bool GainMeter::is_timing_steps() const {
  const std::scoped_lock lock(mutex_);
  return attempt_ && is_sampling() && !is_overdue();
}

bool GainMeter::poll() try {
  const std::scoped_lock lock(mutex_);
  if (!attempt_) {
    return false;
  }
  std::optional<Gain> gain;
  if (const auto& sample = attempt_->sample) {
    sample->processor().with_device([&] { gain = sample->gain(); });
  }
  if (gain) {
    conclude(*gain);
  } else if (is_sampling() && is_overdue()) {
    give_up(WhyUnmeasured::kNoSteps);
  }
  return attempt_ != nullptr;
} catch (const std::exception&) {
  const std::scoped_lock lock(mutex_);
  end();
  throw;
}

void GainMeter::conclude(Gain gain) {
  // Standing aside ends the tuning, which may yet turn a first loss into a gain.
  const bool has_lost_before = std::exchange(has_lost_, gain.is_loss);
  gain.is_loss = gain.is_loss && (has_lost_before || !attempt_->interrupts_tuning);
  const double estimated_us = attempt_->estimated_us_per_step;
  measured_share_ = estimated_us > 0
                        ? std::clamp((gain.stock_step_us - gain.step_us) / estimated_us, 0.0, 1.0)
                        : 1;
  measured_at_us_ = age_us();
  counters_.note_gain(gain, age_us());
  if (stands_aside_.exchange(gain.is_loss) != gain.is_loss) {
    log::warn(fmt::format("a step takes {} with Simmer and {} on stock, so {}",
                          log::duration(gain.step_us), log::duration(gain.stock_step_us),
                          gain.is_loss ? "stock serves every call until a later sample or new work"
                                       : "Simmer serves again"));
  }
  end();
}

void GainMeter::give_up(WhyUnmeasured why) {
  counters_.note_unmeasured(why);
  end();
}

void GainMeter::end() {
  attempt_.reset();
  is_sampling_ = false;
  let_stock_serve(stands_aside_);
}

void GainMeter::let_stock_serve(bool on) {
  if (on != stock_.is_on()) {
    stock_.turn(on);
    logger_.note_sample(on);
  }
}

void GainMeter::note_winnings_spent(double us) {
  constexpr double kMostUnmeasuredUs = 2 * kSecond;
  const std::scoped_lock lock(mutex_);
  is_urgent_ = us > earlier_winnings_us_ + kMostUnmeasuredUs;
}

double GainMeter::winnings_us() const {
  const std::scoped_lock lock(mutex_);
  return earlier_winnings_us_ + (measured_share_ * (estimate_us() - earlier_estimate_us_));
}

void GainMeter::note_recurring(const CaseState& state, double now) {
  const std::scoped_lock lock(mutex_);
  if (!measured_at_us_ || attempt_ || age_us() - state.activity.age_us(now) < *measured_at_us_ ||
      landmark_flops(state) == 0) {
    return;
  }
  const double estimate = estimate_us();
  earlier_winnings_us_ +=
      measured_share_ * (estimate - std::exchange(earlier_estimate_us_, estimate));
  measured_share_ = 1;
  measured_at_us_.reset();
  has_tried_ = is_urgent_ = has_lost_ = stands_aside_ = false;
  let_stock_serve(false);
  if (!has_ranks_) {
    schedule_.note_new_phase(age_us());
  }
}

void GainMeter::pause() {
  const std::scoped_lock lock(mutex_);
  ++pauses_;
  end();
}

}  // namespace simmer::tuner
