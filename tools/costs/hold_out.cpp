#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "tools/costs/experiments.h"
#include "tools/costs/pickers.h"
#include "tuner/search.h"

namespace simmer::costs {
namespace {

enum Picker : std::uint8_t {
  kModel,
  kWithoutTrees,
  kNearest,
  kOneForAll,
  kAlwaysStock,
  kHindsight
};
using Scores = std::array<Score, kHindsight + 1>;
using Folds = std::vector<std::pair<std::string, Cases>>;

/// The tuner's search among the configurations on offer, against timing them all.
class Search {
 public:
  void add(const TimedCase& timed, const tuner::Predictor& predictor) {
    std::vector<tuner::Contender> contenders;
    double best_us = timed.cost_us(0);
    for (std::size_t i = 0; i < timed.offered; ++i) {
      const auto& [candidate, finding] = timed.results[i];
      contenders.push_back({candidate, timed.is_default(i)});
      if (timed.is_default(i)) {
        contenders.back().timing.add(finding.device_us, finding.host_us);
        best_us = std::min(best_us, timed.cost_us(i));
        ++defaults_;
      } else {
        ++alternatives_;
      }
    }
    const double exhaustive_us = timed.cost_us(timed.best(timed.offered));
    log_share_of_defaults_ += std::log(exhaustive_us / best_us);
    for (const auto* chosen :
         tuner::promising_alternatives(contenders, timed.subject(), predictor)) {
      best_us = std::min(best_us, timed.cost_us(chosen - contenders.data()));
      ++timed_;
    }
    log_share_ += std::log(exhaustive_us / best_us);
    ++cases_;
  }

  double of_exhaustive() const { return std::exp(log_share_ / cases_); }
  double of_alternatives() const { return timed_ / std::max(alternatives_, 1.0); }
  double of_candidates() const { return (timed_ + defaults_) / (alternatives_ + defaults_); }

  void print() const {
    std::cout << "  search:" << percent(of_exhaustive()) << "% of exhaustive speed, timing"
              << percent(of_alternatives()) << "% of the alternatives; with stock and the defaults,"
              << percent(of_candidates()) << "% of all candidates\n  without any alternative:"
              << percent(std::exp(log_share_of_defaults_ / cases_)) << "%\n";
  }

 private:
  double cases_ = 0;
  double defaults_ = 0;
  double alternatives_ = 0;
  double timed_ = 0;
  double log_share_ = 0;
  double log_share_of_defaults_ = 0;
};

Folds by_group(const Cases& cases) {
  std::map<std::string, Cases> groups;
  for (const TimedCase* timed : cases) {
    groups[timed->group].push_back(timed);
  }
  return {groups.begin(), groups.end()};
}

Folds by_size(Cases cases) {
  constexpr std::size_t kRanges = 4;
  std::ranges::stable_sort(cases, {}, &TimedCase::floor_us);
  Folds folds(std::min(kRanges, cases.size()));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    auto& [name, held_out] = folds[i * folds.size() / cases.size()];
    held_out.push_back(cases[i]);
    name = std::to_string(std::lround(held_out.front()->floor_us)) + "-" +
           std::to_string(std::lround(held_out.back()->floor_us)) + " us";
  }
  return folds;
}

void print_row(const std::string& name, const Scores& scores) {
  std::cout << "  " << std::left << std::setw(14) << name << std::right << std::setw(5)
            << scores[kModel].cases();
  for (const Score& score : scores) {
    std::cout << " |" << score.text();
  }
  std::cout << std::endl;  // NOLINT(performance-avoid-endl): a row takes seconds
}

void evaluate(const Timings& timings, const Cases& cases, const Folds& folds,
              Checklist& checklist) {
  std::cout << "  held out      cases |       model       |  linear, no trees |   nearest shape   |"
               "  one best for all |   always stock    |     hindsight\n";
  Scores total;
  Search search;
  int untimed = 0;
  for (const auto& fold : folds) {
    const Cases& held_out = fold.second;
    Cases known = cases;
    std::erase_if(known, [&](auto* timed) { return std::ranges::count(held_out, timed) > 0; });
    ModelPicker model(timings, timings.fit(known));
    ModelPicker linear(timings, nullptr);
    for (const TimedCase* timed : known) {
      model.trust_winners(*timed);
      linear.learn(*timed);
    }
    const tuner::Candidate one_for_all = best_for_all(known);
    Scores scores;
    for (const TimedCase* timed : held_out) {
      model.trust_defaults(*timed);
      linear.trust_defaults(*timed);
      const std::array<std::size_t, std::tuple_size_v<Scores>> picks{
          model.pick(*timed),
          linear.pick(*timed),
          pick_like_nearest(known, *timed),
          pick_if_timed(one_for_all, *timed),
          0,
          pick_with_hindsight(*timed)};
      for (std::size_t i = 0; i < picks.size(); ++i) {
        scores[i].add(*timed, picks[i]);
        total[i].add(*timed, picks[i]);
      }
      search.add(*timed, model.predictor());
    }
    untimed += model.untimed();
    print_row(fold.first, scores);
  }
  print_row("all", total);
  std::cout << "  " << untimed << " first picks had no timing, and the next one stood in\n";
  search.print();

  const Score& model = total[kModel];
  Checklist::aim("97% of the best candidate's speed", model.of_best() >= 0.97);
  Checklist::aim("70% of its gain over stock", model.of_gain() >= 0.7);
  Checklist::aim("at most 1% of cases harmed", model.harmed() <= 0.01);
  Checklist::aim("99% of exhaustive search with a quarter of its timings",
                 search.of_exhaustive() >= 0.99 && search.of_candidates() <= 0.25);
  checklist.require(
      "ahead of the nearest shape and of one best for all",
      model.of_best() > std::max(total[kNearest].of_best(), total[kOneForAll].of_best()));
  checklist.require("91% of the best speed, with at most 2% of cases harmed",
                    model.of_best() >= 0.91 && model.harmed() <= 0.02);
  checklist.require("98.5% of exhaustive search with 65% of the alternatives",
                    search.of_exhaustive() >= 0.985 && search.of_alternatives() <= 0.65);
}

}  // namespace

void hold_out(const Timings& timings, const Cases& cases, Checklist& checklist) {
  for (const Folds& folds : {by_group(cases), by_size(cases)}) {
    if (folds.size() > 1) {
      std::cout << '\n';
      evaluate(timings, cases, folds, checklist);
    }
  }
}

}  // namespace simmer::costs
