#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "tools/costs/experiments.h"
#include "tools/costs/pickers.h"

namespace simmer::costs {
namespace {

enum Picker : std::uint8_t {
  kModel,
  kPreview,
  kWithoutPrior,
  kNearest,
  kOneForAll,
  kAlwaysStock,
  kHindsight
};
using Folds = std::vector<Cases>;

Folds by_group(const Cases& cases) {
  std::map<std::string, Cases> groups;
  for (const TimedCase* timed : cases) {
    groups[timed->group].push_back(timed);
  }
  constexpr std::size_t kMostFolds = 5;
  Folds folds(std::min(kMostFolds, groups.size()));
  std::size_t turn = 0;
  for (const auto& [name, group] : groups) {
    Cases& fold = folds[turn++ % folds.size()];
    fold.insert(fold.end(), group.begin(), group.end());
  }
  return folds;
}

Folds by_size(const Cases& unsorted) {
  constexpr std::size_t kRanges = 4;
  Cases cases = unsorted;
  std::ranges::stable_sort(cases, {}, &TimedCase::floor_us);
  Folds folds(std::min(kRanges, cases.size()));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    folds[i * folds.size() / cases.size()].push_back(cases[i]);
  }
  return folds;
}

/// Returns how many first picks had no timing.
int try_fold(Cases known, const Cases& held_out, std::initializer_list<Outcome*> outcomes) {
  std::erase_if(known, [&](auto* timed) { return std::ranges::count(held_out, timed) > 0; });
  ModelPicker model(prior_of(known));
  ModelPicker linear(nullptr);
  for (const TimedCase* timed : known) {
    model.trust_winners(*timed);
    linear.learn(*timed);
  }
  const tuner::Candidate one_for_all = best_for_all(known);
  for (const TimedCase* timed : held_out) {
    model.trust_defaults(*timed);
    linear.trust_defaults(*timed);
    const std::array<std::size_t, kHindsight + 1> picks{model.pick(*timed),
                                                        model.pick_or_preview(*timed),
                                                        linear.pick(*timed),
                                                        pick_like_nearest(known, *timed),
                                                        pick_if_timed(one_for_all, *timed),
                                                        0,
                                                        pick_with_hindsight(*timed)};
    for (Outcome* outcome : outcomes) {
      outcome->add(*timed, picks, model.predictor(*timed));
    }
  }
  return model.untimed();
}

/// The baseline lies just under what the model does on these timings, on which its constants were
/// chosen. It catches a regression, and says nothing of how good the model is.
void judge(const Outcome& outcome, Checklist& checklist) {
  const Score& model = outcome.picks[kModel];
  const SearchScore& search = outcome.search;
  checklist.require("ahead of the nearest shape and of one best for all",
                    model.of_best() > std::max(outcome.picks[kNearest].of_best(),
                                               outcome.picks[kOneForAll].of_best()));
  checklist.require("regression baseline: 92% of the best candidate's speed",
                    model.of_best() >= 0.92);
  checklist.require("regression baseline: 80% of its gain over stock", model.of_gain() >= 0.8);
  checklist.require("regression baseline: at most 1% of cases harmed", model.harmed() <= 0.01);
  checklist.require(
      "regression baseline: 99% of exhaustive search with a third of the alternatives",
      search.of_exhaustive() >= 0.99 && search.of_alternatives() <= 1.0 / 3);
}

void try_split(const Timings& timings, const std::string& title, Folds (*split)(const Cases&),
               Checklist& checklist) {
  std::cout
      << fmt::format("\n{:21}", title)
      << "cases |       model       |   with previews   |  online, no prior |   nearest shape   |"
         "  one best for all |   always stock    |     hindsight     |       search\n";
  Outcome total;
  int untimed = 0;
  for (const auto& [family, cases] : timings.families()) {
    const Folds folds = split(cases);
    if (folds.size() < 2) {
      continue;
    }
    Outcome outcome;
    for (const Cases& held_out : folds) {
      untimed += try_fold(cases, held_out, {&outcome, &total});
    }
    outcome.print(family);
  }
  if (!total.picks.empty()) {
    total.print("all");
    std::cout << "  " << untimed << " first picks had no timing, and the next stood in\n";
    judge(total, checklist);
  }
}

}  // namespace

void hold_out(const Timings& timings, Checklist& checklist) {
  try_split(timings, "models held out", by_group, checklist);
  try_split(timings, "sizes held out", by_size, checklist);
}

}  // namespace simmer::costs
