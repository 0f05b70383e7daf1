// simmer_costs: fits the cost model's prior on recorded timings, and judges the model by them.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "tools/costs/experiments.h"
#include "tools/costs/fit.h"
#include "tools/costs/pickers.h"
#include "tuner/device/clock.h"
#include "tuner/trial/timing.h"

namespace simmer::costs {
namespace {

constexpr int kUsageError = 2;

int evaluate(const Timings& timings, const Timings* untouched, bool only_shipped) {
  std::cout
      << "A pick's figures are percentages: of the best candidate's speed, of its gain over "
         "stock, and of cases\nmore than 5% slower than stock. The search's are of exhaustive "
         "search's speed, and the shares that it\ntimes of the alternatives and of all "
         "candidates.\n";
  Checklist checklist;
  if (!only_shipped) {
    hold_out(timings, checklist);
    replay(timings, checklist);
  }
  try_shipped_prior(timings, checklist);
  if (untouched != nullptr) {
    try_untouched(*untouched, timings, checklist);
  }
  return checklist.is_met() ? 0 : 1;
}

/// How long predictions take on this host, for the cases of one family.
void time_predictions(const Cases& cases) {
  model::CostModel model(model::Prior::shipped());
  ModelPicker picker(model::Prior::shipped());
  for (const TimedCase* timed : cases) {
    model.observe(timed->observations());
    picker.learn(*timed);
  }
  std::vector<double> forecasts_us;
  std::vector<double> picks_us;
  for (const TimedCase* timed : cases) {
    const tuner::Classified classified = timed->classified();
    const tuner::CostQuery query(classified, *timed->card);
    for (const tuner::Result& result : timed->results) {
      const double before = tuner::now_us();
      query.forecast(model, result.candidate);
      forecasts_us.push_back(tuner::now_us() - before);
    }
    const double before = tuner::now_us();
    picker.predictor(*timed).picks(classified, 1);
    picks_us.push_back(tuner::now_us() - before);
  }
  std::cout << fmt::format(
      "  median time of one candidate's prediction, features included: {:.3g} us\n"
      "  of a pick among all that a class trusts: {:.3g} us\n",
      tuner::median(forecasts_us), tuner::median(picks_us));
}

int run(int argc, char** argv) {
  CLI::App app("Fits and judges the cost model on timings from `simmer bench`. Needs no GPU.");
  app.require_subcommand(1);
  CLI::App* const fit = app.add_subcommand("fit", "Print a prior");
  CLI::App* const judge = app.add_subcommand("evaluate", "Compare first picks with the best");
  CLI::App* const speed = app.add_subcommand("speed", "Time predictions");
  bool only_shipped = false;
  judge->add_flag("--shipped", only_shipped, "Try only the shipped prior");
  bool only_device = false;
  judge->add_flag("--device-time", only_device, "Rank as if launches took the host no time");
  std::string untouched_path;
  judge->add_option("--untouched", untouched_path, "Timings that nothing was fitted or chosen on")
      ->check(CLI::ExistingFile);
  std::vector<std::string> paths;
  for (CLI::App* command : {fit, judge, speed}) {
    command->add_option("TIMINGS", paths)->required()->check(CLI::ExistingFile);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }

  const Clocks clocks = only_device ? Clocks::kDevice : Clocks::kDeviceAndHost;
  const Timings timings(paths, clocks);
  if (timings.families().empty()) {
    throw std::runtime_error("the files hold no timings");
  }
  if (judge->parsed()) {
    const auto untouched = untouched_path.empty()
                               ? nullptr
                               : std::make_unique<Timings>(std::vector{untouched_path}, clocks);
    return evaluate(timings, untouched.get(), only_shipped);
  }
  for (const auto& [family, cases] : timings.families()) {
    if (fit->parsed()) {
      std::cout << text_of(*prior_of(cases));
    } else {
      std::cout << family << '\n';
      time_predictions(cases);
    }
  }
  return 0;
}

}  // namespace
}  // namespace simmer::costs

int main(int argc, char** argv) {
  try {
    return simmer::costs::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "simmer_costs: " << error.what() << '\n';
    return 1;
  }
}
