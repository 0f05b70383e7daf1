#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "tools/costs/experiments.h"
#include "tools/costs/pickers.h"

namespace simmer::costs {
namespace {

enum Picker : std::uint8_t {
  kModel,
  kWithoutPrior,
  kNearest,
  kOneForAll,
  kAlwaysStock,
  kHindsight
};
using Folds = std::vector<Cases>;

struct Outcome {
  std::array<Score, kHindsight + 1> picks;
  SearchScore search;
  int untimed = 0;
};

Folds by_group(const Cases& cases) {
  std::map<std::string, Cases> groups;
  for (const TimedCase* timed : cases) {
    groups[timed->group].push_back(timed);
  }
  Folds folds;
  for (auto& [name, group] : groups) {
    folds.push_back(std::move(group));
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

void try_fold(const Timings& timings, Cases known, const Cases& held_out,
              std::initializer_list<Outcome*> outcomes) {
  std::erase_if(known, [&](auto* timed) { return std::ranges::count(held_out, timed) > 0; });
  ModelPicker model(timings, timings.fit(known));
  ModelPicker linear(timings, nullptr);
  for (const TimedCase* timed : known) {
    model.trust_winners(*timed);
    linear.learn(*timed);
  }
  const tuner::Candidate one_for_all = best_for_all(known);
  for (const TimedCase* timed : held_out) {
    model.trust_defaults(*timed);
    linear.trust_defaults(*timed);
    const std::array<std::size_t, kHindsight + 1> picks{model.pick(*timed),
                                                        linear.pick(*timed),
                                                        pick_like_nearest(known, *timed),
                                                        pick_if_timed(one_for_all, *timed),
                                                        0,
                                                        pick_with_hindsight(*timed)};
    for (Outcome* outcome : outcomes) {
      for (std::size_t i = 0; i < picks.size(); ++i) {
        outcome->picks[i].add(*timed, picks[i]);
      }
      outcome->search.add(*timed, model.predictor());
    }
  }
  for (Outcome* outcome : outcomes) {
    outcome->untimed += model.untimed();
  }
}

void print_row(const std::string& name, const Outcome& outcome) {
  std::cout << row_head(name, outcome.picks[kModel].cases());
  for (const Score& score : outcome.picks) {
    std::cout << score.cell();
  }
  // NOLINTNEXTLINE(performance-avoid-endl): a row takes seconds
  std::cout << outcome.search.cell() << std::endl;
}

/// The baseline lies just under what the model does on these timings, on which its constants were
/// chosen. It catches a regression, and says nothing of how good the model is.
void judge(const Outcome& outcome, Checklist& checklist) {
  const Score& model = outcome.picks[kModel];
  const SearchScore& search = outcome.search;
  checklist.require("ahead of the nearest shape and of one best for all",
                    model.of_best() > std::max(outcome.picks[kNearest].of_best(),
                                               outcome.picks[kOneForAll].of_best()));
  checklist.require("regression baseline: 90% of the best candidate's speed",
                    model.of_best() >= 0.9);
  checklist.require("regression baseline: 70% of its gain over stock", model.of_gain() >= 0.7);
  checklist.require("regression baseline: at most 1% of cases harmed", model.harmed() <= 0.01);
  checklist.require("regression baseline: 99% of exhaustive search with 55% of the alternatives",
                    search.of_exhaustive() >= 0.99 && search.of_alternatives() <= 0.55);
}

void try_split(const Timings& timings, const std::string& title, Folds (*split)(const Cases&),
               Checklist& checklist) {
  std::cout << fmt::format("\n{:21}", title)
            << "cases |       model       |  online, no prior |   nearest shape   |"
               "  one best for all |   always stock    |     hindsight     |       search\n";
  Outcome total;
  for (const auto& [family, cases] : timings.families()) {
    const Folds folds = split(cases);
    if (folds.size() < 2) {
      continue;
    }
    Outcome outcome;
    for (const Cases& held_out : folds) {
      try_fold(timings, cases, held_out, {&outcome, &total});
    }
    print_row(family, outcome);
  }
  if (total.picks[kModel].cases() > 0) {
    print_row("all", total);
    std::cout << "  " << total.untimed << " first picks had no timing, and the next stood in\n";
    judge(total, checklist);
  }
}

}  // namespace

void hold_out(const Timings& timings, Checklist& checklist) {
  try_split(timings, "models held out", by_group, checklist);
  try_split(timings, "sizes held out", by_size, checklist);
}

}  // namespace simmer::costs
