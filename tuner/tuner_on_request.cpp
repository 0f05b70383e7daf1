// The tuner's side of a caller that waits for a trial.

#include <chrono>
#include <stdexcept>

#include "references/core/bypass.h"
#include "tuner/stats/profile_range.h"
#include "tuner/trial/trial.h"
#include "tuner/tuner.h"

namespace simmer::tuner {

void Tuner::run_now(c10::Device device,
                    const std::function<void(DeviceState&, TrialContext&)>& body) {
  constexpr double kPatienceUs = 5 * kSecond;
  const Bypass bypass;
  DeviceState& site = site_of(device);
  std::future<void> done = errands_.add([&] {
    load(site);
    TrialContext context(site.processor(), worker_.stopping());
    site.processor().run_trial([&] { body(site, context); });
  });
  worker_.wake();
  // The caller stands in for the job, also for a trial that was under way before.
  while (done.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    sleep_us(100);
    for (DeviceState* each : sites()) {
      if (each->slot().is_wanted()) {
        each->slot().grant(kPatienceUs);
      }
    }
  }
  try {
    done.get();
  } catch (const std::future_error&) {
    throw Interrupted("the tuner has stopped");
  }
}

cache::Record Tuner::tune_now(const Case& c) {
  if (!c.op->accepts(c)) {
    throw std::invalid_argument(c.op->name() + " does not accept the case " + c.text());
  }
  cache::Record record;
  run_now(c.device, [&](DeviceState& site, TrialContext& context) {
    const ProfileRange range("trial " + title_of(c));
    CaseState state(c, site, coarse_now_us());
    state.class_text = c.op->class_of(c);
    state.class_activity = std::make_shared<ClassActivity>(coarse_now_us());
    state.choices.publish({});
    require_settings(c);
    counters_.trials.add();
    on_largest_that_fits(state, Trial::Data::kGenerated, context,
                         [&](Trial& trial) { record = tune(state, trial); });
  });
  return record;
}

}  // namespace simmer::tuner
