#pragma once

#include <string>
#include <vector>

#include "cache/record.h"
#include "model/cost_model.h"
#include "tuner/choice/candidate.h"
#include "tuner/device/processor.h"
#include "tuner/trial/timing.h"

namespace simmer::tuner {

/// A finding whose implementation is still the one that it was made with.
struct Result {
  Candidate candidate;
  cache::Finding finding;
};

/// The times of one call.
struct Pace {
  double device_us = 0;
  double host_us = 0;

  double cost_us() const { return cost_of(device_us, host_us); }
};

/// What the model expects of one candidate on one case.
struct Forecast {
  model::Estimate device;
  model::Estimate host;

  /// The candidate's pace where stock has this one, `deviations` above the likeliest.
  Pace beside(const Pace& stock, double deviations = 0) const;
};

/// Translates between one case's times and the model's numbers.
///
/// The model learns stock's time relative to the roofline, and a candidate's relative to stock's.
/// Device and host are learned apart, because the same GPU stands in fast and slow hosts.
class CostQuery {
 public:
  CostQuery(const Classified& subject, const Processor& processor);

  /// Empty unless stock was timed.
  std::vector<model::Observation> observations(const std::vector<Result>& results) const;

  double floor_us() const { return floor_us_; }
  Pace stock(const model::CostModel& model) const;
  Forecast forecast(const model::CostModel& model, const Candidate& candidate) const;

 private:
  struct Description;
  Description describe(const Candidate& candidate) const;

  const Classified& subject_;
  std::uint64_t family_;
  double floor_us_;
  Features shared_;
};

}  // namespace simmer::tuner
