#include <iomanip>
#include <iostream>

#include "tools/costs/experiments.h"
#include "tools/costs/pickers.h"

namespace simmer::costs {
namespace {

constexpr std::size_t kCasesToLearn = 100;
constexpr double kRequiredGain = 0.4;

/// Fitted on a GPU where every gain over stock is a loss, and every loss a gain. It sees none of
/// the cases that are the test, or turning it round would give their answers away.
std::shared_ptr<const model::Prior> wrong_prior(const Timings& timings, const Cases& cases) {
  std::vector<TimedCase> mirrored;
  mirrored.reserve(kCasesToLearn);
  Cases pointers;
  for (const TimedCase* timed : std::span(cases).first(kCasesToLearn)) {
    const cache::Finding& stock = timed->results.front().finding;
    for (auto& [candidate, finding] : mirrored.emplace_back(*timed).results) {
      finding.device_us = stock.device_us * stock.device_us / finding.device_us;
      finding.host_us = stock.host_us * stock.host_us / finding.host_us;
    }
    pointers.push_back(&mirrored.back());
  }
  return timings.fit(pointers);
}

/// Learning stops after the first cases, and all the others are the test.
Score after_learning(ModelPicker picker, const Cases& cases, bool updates) {
  for (const TimedCase* timed : std::span(cases).first(kCasesToLearn)) {
    updates ? picker.learn(*timed) : picker.trust_winners(*timed);
  }
  Score score;
  for (const TimedCase* timed : std::span(cases).subspan(kCasesToLearn)) {
    picker.trust_defaults(*timed);
    score.add(*timed, picker.pick(*timed));
  }
  return score;
}

void print_name(const std::string& name, std::size_t cases) {
  std::cout << std::left << std::setw(kNameWidth) << name << std::right << std::setw(5) << cases;
}

bool suits_features(const model::Prior& prior, const Timings& timings, const TimedCase& timed) {
  const auto seen = tuner::CostQuery(timed.subject(), timings).observations(timed.results);
  return prior.predict(seen.front().subject()).has_value();
}

}  // namespace

void replay(const Timings& timings, Checklist& checklist) {
  std::cout << "\nafter 100 cases      cases |      no prior     |  ..., updates off |"
               "    wrong prior    |  ..., updates off\n";
  bool reaches_aim = true;
  bool needs_updates = true;
  for (const auto& [family, cases] : timings.families()) {
    if (cases.size() <= kCasesToLearn) {
      continue;
    }
    print_name(family, cases.size() - kCasesToLearn);
    for (const auto& prior : {std::shared_ptr<const model::Prior>(), wrong_prior(timings, cases)}) {
      const Score learned = after_learning({timings, prior}, cases, true);
      const Score frozen = after_learning({timings, prior}, cases, false);
      std::cout << " |" << learned.text() << " |" << frozen.text();
      reaches_aim = reaches_aim && learned.of_best() >= 0.95;
      needs_updates =
          needs_updates && learned.of_gain() >= kRequiredGain && frozen.of_gain() < kRequiredGain;
    }
    std::cout << '\n';
  }
  Checklist::aim("95% of the best speed after 100 cases", reaches_aim);
  checklist.require("40% of the best gain with updates, and not without", needs_updates);
}

void try_shipped_prior(const Timings& timings, Checklist& checklist) {
  std::cout << "\nshipped prior        cases |    updates off    |  learning in turn\n";
  bool suits = true;
  for (const auto& [family, cases] : timings.families()) {
    print_name(family, cases.size());
    for (const bool updates : {false, true}) {
      ModelPicker picker(timings, model::Prior::hopper());
      Score score;
      for (const TimedCase* timed : cases) {
        picker.trust_defaults(*timed);
        score.add(*timed, picker.pick(*timed));
        updates ? picker.learn(*timed) : picker.trust_winners(*timed);
      }
      std::cout << " |" << score.text();
    }
    std::cout << '\n';
    suits = suits && suits_features(*model::Prior::hopper(), timings, *cases.front());
  }
  checklist.require("the shipped prior suits the features of every family", suits);
}

}  // namespace simmer::costs
