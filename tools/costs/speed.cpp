#include <iomanip>
#include <iostream>

#include "tools/costs/experiments.h"
#include "tools/costs/pickers.h"
#include "tuner/device/clock.h"
#include "tuner/trial/timing.h"

namespace simmer::costs {

void time_predictions(const Timings& timings, const Cases& cases) {
  model::CostModel model(model::Prior::hopper());
  ModelPicker picker(timings, model::Prior::hopper());
  for (const TimedCase* timed : cases) {
    model.observe(tuner::CostQuery(timed->subject(), timings).observations(timed->results));
    picker.learn(*timed);
  }
  std::vector<double> forecasts_us;
  std::vector<double> picks_us;
  for (const TimedCase* timed : cases) {
    const tuner::Classified subject = timed->subject();
    const tuner::CostQuery query(subject, timings);
    for (const tuner::Result& result : timed->results) {
      const double before = tuner::now_us();
      query.forecast(model, result.candidate);
      forecasts_us.push_back(tuner::now_us() - before);
    }
    const double before = tuner::now_us();
    picker.predictor().picks(subject, 1);
    picks_us.push_back(tuner::now_us() - before);
  }
  std::cout << std::setprecision(3)
            << "  median time of one candidate's prediction, features included: "
            << tuner::median(forecasts_us)
            << " us\n  of a pick among all that a class trusts: " << tuner::median(picks_us)
            << " us\n";
}

}  // namespace simmer::costs
