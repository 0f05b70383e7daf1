#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "tuner/device/clock.h"

namespace simmer::tuner {

/// Says when the next sample of steps is due: late enough that stock's steps are a small share of
/// the job, and then ever more seldom. Times count from the job's start. Not thread-safe.
class SampleSchedule {
 public:
  static constexpr std::int64_t kFirstSteps = 128;
  static constexpr double kFirstUs = 10 * kSecond;

  void note_optimizer(double age_us) {
    ++steps_;
    last_step_us_ = age_us;
  }

  /// Any thread may call this one.
  std::int64_t steps() const { return steps_; }

  /// A job may go on from training to generation.
  bool follows_optimizer(double age_us) const { return last_step_us_ > age_us / 2; }

  /// 0 if unknown.
  double usual_step_us(double age_us) const {
    return follows_optimizer(age_us) ? age_us / static_cast<double>(steps_) : 0;
  }

  /// Ranks go by their count of steps alone, which they share without a message.
  bool is_due_on_all_ranks() const { return steps_ >= due_steps_; }

  /// A busy tuner gets longer to finish, since a sample holds it up and is soon out of date.
  bool is_due(double age_us, bool is_tuning) const {
    const int delay = is_tuning ? 2 : 1;
    return age_us - phase_us_ >= delay * due_us_ &&
           (!follows_optimizer(age_us) || steps_ - phase_steps_ >= delay * due_steps_);
  }

  void note_sample(double age_us, bool is_final) {
    const int growth = is_final ? 4 : 2;
    due_steps_ = std::max(kFirstSteps, growth * (steps_ - phase_steps_));
    due_us_ = std::max(kFirstUs, growth * (age_us - phase_us_));
  }

  void note_new_phase(double age_us) {
    phase_steps_ = steps_;
    phase_us_ = age_us;
    due_steps_ = kFirstSteps;
    due_us_ = kFirstUs;
  }

 private:
  std::atomic<std::int64_t> steps_ = 0;
  double last_step_us_ = 0;
  std::int64_t phase_steps_ = 0;  // where the phase began, from which the next two count
  double phase_us_ = 0;
  std::int64_t due_steps_ = kFirstSteps;
  double due_us_ = kFirstUs;
};

}  // namespace simmer::tuner
