#include "tuner/trial/timing.h"

#include <algorithm>
#include <cmath>

namespace simmer::tuner {

double median(std::vector<double> values) {
  if (values.empty()) {
    return 0;
  }
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void Timing::add(double device_us, double host_us) {
  device_us_.push_back(device_us);
  host_us_.push_back(host_us);
}

void Timing::add(const Timing& other) {
  for (std::size_t i = 0; i < other.count(); ++i) {
    add(other.device_us_[i], other.host_us_[i]);
  }
}

double Timing::host_us() const {
  std::vector<double> readings = host_us_;
  std::ranges::sort(readings);
  return empty() ? 0 : readings[(count() - 1) / 4];
}

double Timing::least_cost_us() const {
  return empty() ? 0 : cost_of(std::ranges::min(device_us_), std::ranges::min(host_us_));
}

double Timing::standard_error() const {
  // From the median absolute deviation, which a reading disturbed by another stream does not move.
  constexpr double kErrorPerDeviation = 1.86;
  std::vector<double> deviations = device_us() > host_us() ? device_us_ : host_us_;
  const double centre = cost_us();
  for (double& value : deviations) {
    value = std::abs(value - centre);
  }
  return kErrorPerDeviation * median(deviations) / std::sqrt(static_cast<double>(count()));
}

bool Timing::beats(const Timing& other) const {
  constexpr double kStandardErrors = 2;
  if (empty() || other.empty()) {
    return false;
  }
  // Disturbances only add time, so no spread of the other's readings casts doubt on such a lead.
  constexpr double kPlainLead = 2;
  if (cost_us() * kPlainLead < other.least_cost_us()) {
    return true;
  }
  const double noise = kStandardErrors * std::hypot(standard_error(), other.standard_error());
  return other.cost_us() - cost_us() > std::max(noise, kLeastGain * other.cost_us());
}

}  // namespace simmer::tuner
