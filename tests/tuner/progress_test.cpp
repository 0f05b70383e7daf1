#include <gmock/gmock.h>

#include "tuner/stats/counters.h"

namespace simmer::tuner {
namespace {

TEST(Progress, LinesComeEverMoreSeldom) {
  Counters counters;
  Progress progress(counters);
  std::vector<int> seconds;
  for (int second = 0; second < 2000; ++second) {
    counters.cases_tuned.add();
    if (progress.line(9, second * kSecond)) {
      seconds.push_back(second);
    }
  }
  EXPECT_THAT(seconds, testing::ElementsAre(0, 5, 15, 35, 75, 155, 315, 635, 1235, 1835));
}

TEST(Progress, TheEndOfTuningIsToldAtOnceAndOnlyOnce) {
  Counters counters;
  Progress progress(counters);
  EXPECT_EQ(progress.line(2, 0), std::nullopt);
  counters.cases_tuned.add();
  counters.spent_ns.add(1'500'000'000);
  counters.lend_call_counts()->saved_ns.add(20'000'000);
  EXPECT_EQ(progress.line(1, 0),
            "tuned 1 case, 1 waiting; so far it cost 1.5 s and saved an estimated 20 ms");
  counters.cases_tuned.add();
  EXPECT_THAT(progress.line(0, 1), testing::Optional(testing::HasSubstr("2 cases, none waiting")));
  EXPECT_EQ(progress.line(0, 1000 * kSecond), std::nullopt);
}

}  // namespace
}  // namespace simmer::tuner
