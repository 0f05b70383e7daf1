#include <algorithm>
#include <array>
#include <iostream>
#include <set>
#include <stdexcept>

#include "tools/costs/experiments.h"
#include "tools/costs/pickers.h"

namespace simmer::costs {
namespace {

constexpr std::size_t kCasesToLearn = 100;
constexpr double kBaselineGain = 0.4;

/// Fitted on a GPU where every gain over stock is a loss, and every loss a gain. It sees none of
/// the cases that are the test, or turning it round would give their answers away.
std::shared_ptr<const model::Prior> wrong_prior(const Cases& cases) {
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
  return prior_of(pointers);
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

bool suits_features(const model::Prior& prior, const Cases& cases) {
  return std::ranges::all_of(cases, [&](const TimedCase* timed) {
    return std::ranges::all_of(timed->observations(), [&](const model::Observation& seen) {
      return prior.fits.contains(seen.groups.front()) ? prior.predict(seen.query()).has_value()
                                                      : seen.quantity != model::Quantity::kTime;
    });
  });
}

}  // namespace

void replay(const Timings& timings, Checklist& checklist) {
  std::cout << "\nafter 100 cases      cases |      no prior     |  ..., updates off |"
               "    wrong prior    |  ..., updates off\n";
  bool needs_updates = true;
  for (const auto& [family, cases] : timings.families()) {
    if (cases.size() <= kCasesToLearn) {
      continue;
    }
    std::cout << row_head(family, cases.size() - kCasesToLearn);
    for (const auto& prior : {std::shared_ptr<const model::Prior>(), wrong_prior(cases)}) {
      const Score learned = after_learning(ModelPicker(prior), cases, true);
      const Score frozen = after_learning(ModelPicker(prior), cases, false);
      std::cout << learned.cell() << frozen.cell();
      needs_updates =
          needs_updates && learned.of_gain() >= kBaselineGain && frozen.of_gain() < kBaselineGain;
    }
    std::cout << '\n';
  }
  checklist.require("regression baseline: 40% of the best gain with updates, and not without",
                    needs_updates);
}

void try_shipped_prior(const Timings& timings, Checklist& checklist) {
  std::cout << "\nshipped prior        cases |    updates off    |  learning in turn\n";
  bool suits = true;
  for (const auto& [family, cases] : timings.families()) {
    std::cout << row_head(family, cases.size());
    for (const bool updates : {false, true}) {
      ModelPicker picker(model::Prior::shipped());
      Score score;
      for (const TimedCase* timed : cases) {
        picker.trust_defaults(*timed);
        score.add(*timed, picker.pick(*timed));
        updates ? picker.learn(*timed) : picker.trust_winners(*timed);
      }
      std::cout << score.cell();
    }
    std::cout << '\n';
    suits = suits && suits_features(*model::Prior::shipped(), cases);
  }
  checklist.require("the shipped prior suits the features of every family", suits);
}

void try_untouched(const Timings& untouched, const Timings& known, Checklist& checklist) {
  std::set<std::string> seen;
  const std::map<std::string, Cases> known_families = known.families();
  for (const auto& [family, cases] : known_families) {
    for (const TimedCase* timed : cases) {
      seen.insert(timed->c.op->name() + " " + timed->c.text());
    }
  }
  std::cout << "\nuntouched            cases |   shipped prior   |   with previews   |"
               "  one best for all |   always stock    |     hindsight     |       search\n";
  Outcome total;
  for (const auto& [family, cases] : untouched.families()) {
    if (!known_families.contains(family)) {
      continue;  // it has no prior
    }
    ModelPicker picker(model::Prior::shipped());
    const tuner::Candidate one_for_all = best_for_all(known_families.at(family));
    Outcome outcome;
    for (const TimedCase* timed : cases) {
      if (!seen.contains(timed->c.op->name() + " " + timed->c.text())) {
        picker.trust_defaults(*timed);
        const std::array<std::size_t, 5> picks{picker.pick(*timed), picker.pick_or_preview(*timed),
                                               pick_if_timed(one_for_all, *timed), 0,
                                               pick_with_hindsight(*timed)};
        for (Outcome* each : {&outcome, &total}) {
          each->add(*timed, picks, picker.predictor(*timed));
        }
        picker.trust_winners(*timed);
      }
    }
    outcome.print(family);
  }
  if (total.picks.empty()) {
    throw std::runtime_error("the untouched timings have no new case of a family with a prior");
  }
  total.print("all");
  // No figure: one that was set after a look at these timings would spend them.
  checklist.require("faster than stock on untouched cases", total.picks.front().speedup() > 1);
}

}  // namespace simmer::costs
