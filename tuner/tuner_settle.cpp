// The tuner's side of a job that waits until nothing is left to tune.

#include "tuner/stats/log.h"
#include "tuner/trial/trial.h"
#include "tuner/tuner.h"

namespace simmer::tuner {

bool Tuner::settle(const std::vector<std::shared_ptr<CaseState>>& states, double deadline_us) {
  if (states.empty()) {
    return true;
  }
  // Waits for the step in progress, and grants the slots that it asks for.
  const auto pass_turn = [&] {
    sleep_us(kMillisecond);
    run_now(states.front()->c.device, [](DeviceState&, TrialContext&) {});
  };
  for (bool is_deciding = true; is_deciding;) {
    is_deciding = !queue_.items(TaskKind::kDecide).empty();
    pass_turn();
    if (is_deciding && now_us() > deadline_us) {
      return false;
    }
  }
  bool has_tuned = false;
  for (const auto& state : states) {
    if (!state->pending || state->retired || !state->c.op->settings_hold(state->c)) {
      continue;
    }
    if (std::exchange(has_tuned, true) && now_us() > deadline_us) {
      return false;
    }
    try {
      run_now(state->c.device, [&](DeviceState& /*site*/, TrialContext& context) {
        if (state->pending) {
          counters_.trials.add();
          on_largest_that_fits(*state, Trial::Data::kGenerated, context,
                               [&](Trial& trial) { tune(*state, trial); });
        }
      });
    } catch (const Interrupted& error) {
      log::debug(std::string("postponed, ") + error.what());
      return false;
    } catch (const std::exception& error) {
      state->pending = false;
      report_trouble("cannot tune " + state->c.op->name() + ": " + log::summary(error));
    }
  }
  last_young_call_us_ = 0;
  // The worker rests in a moment, unless checks of winners are waiting for the budget.
  for (const double until = now_us() + kSecond; !worker_.is_asleep() && now_us() < until;) {
    sleep_us(kMillisecond);
  }
  return true;
}

}  // namespace simmer::tuner
