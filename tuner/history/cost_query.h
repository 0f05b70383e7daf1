#pragma once

#include <string>
#include <vector>

#include "cache/record.h"
#include "model/cost_model.h"
#include "tuner/choice/candidate.h"
#include "tuner/history/card.h"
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

/// What the model expects of one candidate's times, relative to another's.
struct Forecast {
  model::Estimate device;
  model::Estimate host;

  /// The candidate's pace where the other has this one, `deviations` above the likeliest.
  Pace beside(const Pace& other, double deviations = 0) const;
  /// For a third candidate, of which `further` is the forecast relative to this one.
  Forecast then(const Forecast& further) const;
};

/// Translates between one case's times and the model's numbers.
///
/// The model learns stock's time relative to the roofline, an implementation's default relative to
/// stock, and its other configurations relative to that default. Device and host are learned apart,
/// because the same GPU stands in fast and slow hosts.
class CostQuery {
 public:
  CostQuery(const Classified& subject, const Card& card);

  /// Empty unless stock was timed. The first result of an implementation stands for its default.
  std::vector<model::Observation> observations(const std::vector<Result>& results) const;

  double floor_us() const { return floor_us_; }
  Pace stock(const model::CostModel& model) const;
  /// Relative to stock.
  Forecast forecast(const model::CostModel& model, const Candidate& candidate) const;
  /// Relative to the default of its implementation.
  Forecast variation(const model::CostModel& model, const Candidate& candidate) const;

 private:
  struct Description;
  Description describe(const Candidate& candidate, model::Quantity quantity) const;

  const Classified& subject_;
  std::uint64_t family_;
  double floor_us_;
  Features shared_;
  Features general_;
};

}  // namespace simmer::tuner
