#pragma once

#include <vector>

namespace simmer::tuner {

/// Host and device work side by side, so a stream of calls goes at the pace of the slower.
inline double cost_of(double device_us, double host_us) {
  return device_us > host_us ? device_us : host_us;
}

/// 0 for no values.
double median(std::vector<double> values);

/// The readings of one candidate. Plain statistics on numbers.
class Timing {
 public:
  /// A smaller gain does not survive the move from a trial to the job.
  static constexpr double kLeastGain = 0.02;

  void add(double device_us, double host_us);
  void add(const Timing& other);

  bool empty() const { return device_us_.empty(); }
  std::size_t count() const { return device_us_.size(); }
  /// The median; 0 without readings.
  double device_us() const { return median(device_us_); }
  /// The lower quartile; 0 without readings. Other threads, interrupts and cold caches slow many of
  /// a host's readings, and speed up none.
  double host_us() const;
  /// The median, for planning.
  double usual_host_us() const { return median(host_us_); }
  double cost_us() const { return cost_of(device_us(), host_us()); }
  /// The best reading. Disturbances only add time, so this is the one to rule a candidate out by.
  double least_cost_us() const;

  /// Whether this is faster than `other` by more than the noise of both.
  bool beats(const Timing& other) const;
  /// Of cost_us().
  double standard_error() const;

 private:
  std::vector<double> device_us_;
  std::vector<double> host_us_;
};

}  // namespace simmer::tuner
