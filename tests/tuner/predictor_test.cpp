#include "tuner/history/predictor.h"

#include <gmock/gmock.h>

#include "runtime/scripted.h"
#include "tools/costs/fit.h"

namespace simmer::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using tuner::Candidate;
using tuner::Result;

class Prediction : public testing::Test {
 protected:
  Candidate candidate(std::int64_t width) const { return {&planted, {{"width", width}}}; }

  static Result timed(const Candidate& candidate, double device_us, double host_us = 10) {
    return {candidate,
            {.verdict = cache::Verdict::kPassed, .device_us = device_us, .host_us = host_us}};
  }

  void learn(const std::vector<Result>& results, int times = 1) {
    for (int i = 0; i < times; ++i) {
      predictor.learn(subject, results);
    }
  }

  std::vector<Candidate> picks(const tuner::Predictor& from) const {
    std::vector<Candidate> candidates;
    for (const auto& pick : from.picks(subject, 1000)) {
      candidates.push_back(pick.candidate);
    }
    return candidates;
  }

  Doubling op;
  Planted planted{{"planted", c10::kCPU}, {}};
  ScriptedCpu processor;
  tuner::Card card = tuner::Card::of(processor);
  Case c{.op = &op};
  std::string class_text = "any";
  tuner::Classified subject{c, class_text};
  tuner::Predictor predictor{processor};
};

TEST_F(Prediction, OneCaseWithAClearGainIsEnough) {
  learn({timed({}, kStockUs), timed(candidate(1), kStockUs * 0.6)});
  EXPECT_THAT(picks(predictor), ElementsAre(candidate(1)));
}

TEST_F(Prediction, ASmallGainNeedsMoreCases) {
  const std::vector results{timed({}, kStockUs), timed(candidate(1), kStockUs * 0.94)};
  learn(results);
  EXPECT_THAT(picks(predictor), IsEmpty());
  learn(results, 100);
  EXPECT_THAT(picks(predictor), ElementsAre(candidate(1)));
}

TEST_F(Prediction, AFasterKernelIsNoGainWhereItsHostTimeIsLonger) {
  learn({timed({}, kStockUs, kStockUs / 2), timed(candidate(1), kStockUs / 2, 2 * kStockUs)}, 20);
  EXPECT_THAT(picks(predictor), IsEmpty());
}

TEST_F(Prediction, WhereTheHostJustSetsThePaceTheFasterKernelStillLeads) {
  learn({timed({}, 10, 20), timed(candidate(1), 11.5, 12), timed(candidate(2), 6, 12.2)}, 50);
  EXPECT_THAT(picks(predictor), ElementsAre(candidate(2), candidate(1)));
}

TEST_F(Prediction, APriorGivesSpeedsButNoTrust) {
  const std::vector cases(
      100, tuner::CostQuery(subject, card)
               .observations({timed({}, kStockUs), timed(candidate(1), kStockUs / 2)}));
  tuner::Predictor primed(card, std::make_shared<const model::Prior>(costs::fit_prior(cases)));
  EXPECT_NEAR(primed.stock_us(subject), kStockUs, kStockUs / 100);
  EXPECT_THAT(picks(primed), IsEmpty());
  primed.learn(subject, {timed(candidate(1), 0)});
  EXPECT_THAT(picks(primed), ElementsAre(candidate(1)));
}

TEST_F(Prediction, OneOffWinnersDisplaceOnlyOneAnother) {
  for (int width = 0; width < 100; ++width) {
    learn({timed(candidate(width), 0)});
  }
  EXPECT_TRUE(predictor.trusts(subject, candidate(0)));
  EXPECT_FALSE(predictor.trusts(subject, candidate(50)));
  EXPECT_TRUE(predictor.trusts(subject, candidate(99)));
}

TEST_F(Prediction, TheSearchNarrowsAsTheModelLearns) {
  const auto worth_timing = [&](double default_us) {
    std::vector<tuner::Predictor::Alternative> untimed;
    for (const int width : {1, 2, 3}) {
      untimed.push_back({candidate(width), {default_us, 10}});
    }
    return predictor.worth_timing(subject, untimed, kStockUs * 0.9);
  };
  EXPECT_THAT(worth_timing(kStockUs * 0.9), ElementsAre(0, 1, 2));
  learn({timed({}, kStockUs), timed(candidate(0), kStockUs * 0.9),
         timed(candidate(1), kStockUs * 1.2), timed(candidate(2), kStockUs * 0.8),
         timed(candidate(3), kStockUs * 1.1)},
        30);
  EXPECT_THAT(worth_timing(kStockUs * 0.9), ElementsAre(1));
  // The default's own reading outweighs what the model had expected of it.
  EXPECT_THAT(worth_timing(kStockUs * 1.2), IsEmpty());
}

TEST_F(Prediction, APriorCarriesToAnotherCardOfItsArchitectureOnly) {
  const tuner::Card fitted{90, 132, 4, 4e6, 6e7, 8e8};
  const std::vector cases(
      100, tuner::CostQuery(subject, fitted)
               .observations({timed({}, kStockUs), timed(candidate(1), kStockUs / 2)}));
  const auto prior = std::make_shared<const model::Prior>(costs::fit_prior(cases));
  const auto ratio_on = [&](const tuner::Card& other) {
    return tuner::Predictor(other, prior).optimistic_ratio(subject, candidate(1), 0);
  };
  EXPECT_NEAR(ratio_on({90, 114, 4, 2e6, 5e7, 6e8}), 0.5, 0.01);
  EXPECT_NEAR(ratio_on({80, 132, 4, 4e6, 6e7, 8e8}), 1, 0.01);
}

}  // namespace
}  // namespace simmer::test
