#include "tuner/validation/error_rule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

constexpr double kAllowedFactor = 2;
constexpr double kGrossFactor = 8;
constexpr double kAccumulatorEpsilon = std::numeric_limits<float>::epsilon();
/// Truncating instead of rounding shifts the mean by 1.7 times the RMS error of rounding. Tensor
/// cores truncate their partial sums, which shifts it by far less than this share.
constexpr double kAllowedBiasShare = 0.25;
constexpr double kStandardErrors = 5;

}  // namespace

struct ErrorStats::Limit {
  const char* name;
  double value;
  double limit;

  double excess() const {
    return std::isnan(value) ? std::numeric_limits<double>::infinity() : value / limit;
  }
};

void ErrorStats::add(const Element& element, const Precision& precision) {
  const auto& [truth, magnitude, stock, candidate] = element;
  if (!std::isfinite(truth) || !std::isfinite(stock) || !std::isfinite(magnitude)) {
    return;
  }
  const double rounding = (precision.epsilon / 2 * std::abs(truth)) +
                          (kAccumulatorEpsilon * magnitude) + precision.smallest;
  // A sum that cancels to almost nothing is judged by the size of its terms.
  const double unit = 1 / (rounding + (precision.epsilon / 2 * magnitude));
  const double outward = std::copysign(1.0, truth + 0.0);  // the sum makes -0 positive
  ++count_;
  stock_.add(stock - truth, outward, unit);
  candidate_.add(candidate - truth, outward, unit);
  rounding_.add(rounding, outward, unit);
}

ErrorStats::Limit ErrorStats::tightest_limit() const {
  const auto count = static_cast<double>(count_);
  const auto rms = [&](const Errors& errors) { return std::sqrt(errors.squares / count); };
  const double rms_limit = std::max(kAllowedFactor * rms(stock_), rms(rounding_) / 2);
  const auto bias = [&](const char* name, double Errors::* sum) {
    const double slack =
        (kAllowedBiasShare / kAllowedFactor) + (kStandardErrors / std::sqrt(count));
    return Limit{name, std::abs(candidate_.*sum) / count,
                 (kAllowedFactor * std::abs(stock_.*sum) / count) + (slack * rms_limit)};
  };
  const std::array limits{
      Limit{"RMS error", rms(candidate_), rms_limit},
      Limit{"largest error", candidate_.largest,
            std::max(kAllowedFactor * stock_.largest, rounding_.largest)},
      Limit{"largest error in units of its element's rounding", candidate_.largest_relative,
            kAllowedFactor * std::max(stock_.largest_relative, 1.0)},
      bias("mean signed error", &Errors::signed_sum),
      bias("mean error away from zero", &Errors::outward_sum)};
  return *std::ranges::max_element(limits, {}, &Limit::excess);
}

double ErrorStats::error_to_limit() const { return count_ == 0 ? 0 : tightest_limit().excess(); }

std::optional<Breach> ErrorStats::breach() const {
  if (count_ == 0) {
    return std::nullopt;
  }
  const Limit worst = tightest_limit();
  const bool is_gross = worst.excess() > kGrossFactor;
  if (worst.excess() <= 1 || (!is_gross && count_ < kEnoughElements)) {
    return std::nullopt;
  }
  return Breach{
      std::string(worst.name) + " " + log::number(worst.value) + " > " + log::number(worst.limit),
      is_gross};
}

}  // namespace simmer::tuner
