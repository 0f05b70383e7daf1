#include "tuner/validation/error_rule.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

namespace simmer::tuner {
namespace {

using testing::HasSubstr;

constexpr Precision kBf16{0x1p-7, 0x1p-126};

double to_bf16(double value, double (*round)(double) = std::nearbyint) {
  const double step = std::exp2(std::floor(std::log2(std::abs(value))) - 7);
  return round(value / step) * step;
}

/// The breach of a candidate that turns truth number i into `candidate(truth, i)`.
std::string verdict(const std::function<double(double, int)>& candidate, int count = 20000) {
  ErrorStats errors;
  for (int i = 0; i < count; ++i) {
    const double truth = std::sin(1.0 + i) * (i % 100 == 7 ? 1e-4 : 1);
    errors.add({truth, 0, to_bf16(truth), candidate(truth, i)}, kBf16);
  }
  return errors.breach().value_or(Breach{"passed"}).inequality;
}

TEST(ErrorRule, AnotherOrderOfRoundingPasses) {
  EXPECT_EQ(verdict([](double x, int i) { return to_bf16(x * (1 + (1e-4 * std::cos(7 * i)))); }),
            "passed");
}

TEST(ErrorRule, ThreeTimesTheErrorFails) {
  EXPECT_THAT(verdict([](double x, int) { return x + (3 * (to_bf16(x) - x)); }), HasSubstr(" > "));
}

TEST(ErrorRule, TruncationFails) {
  EXPECT_THAT(verdict([](double x, int) { return to_bf16(x, std::trunc); }),
              HasSubstr("away from zero"));
  EXPECT_THAT(verdict([](double x, int) { return to_bf16(x, std::floor); }), HasSubstr("signed"));
}

TEST(ErrorRule, OneWrongSmallElementFails) {
  EXPECT_THAT(verdict([](double x, int i) { return i == 7 ? 0 : to_bf16(x); }),
              HasSubstr("its element's rounding"));
}

TEST(ErrorRule, NanFails) {
  EXPECT_THAT(verdict([](double x, int i) { return i == 3 ? NAN : to_bf16(x); }), HasSubstr("nan"));
}

TEST(ErrorRule, FewElementsConvictOnlyOfAGrossError) {
  EXPECT_EQ(verdict([](double x, int) { return x + (3 * (to_bf16(x) - x)); }, 5), "passed");
  EXPECT_THAT(verdict([](double x, int) { return x * 1.5; }, 5), HasSubstr(" > "));
}

}  // namespace
}  // namespace simmer::tuner
