#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tuner/history/predictor.h"

namespace simmer::costs {

/// One line of a timings file.
struct TimedCase {
  const tuner::Card* card = nullptr;
  std::string group;
  Case c;
  std::string class_text;
  double floor_us = 0;
  /// Stock, the configurations on offer for the case, then those carried from other cases. The
  /// defaults and the winner on offer count as passed.
  std::vector<tuner::Result> results;
  std::size_t offered = 0;
  std::vector<std::string> refused;

  /// Also makes the kernels take every device for its card, as their features need.
  tuner::Classified classified() const;
  std::vector<model::Observation> observations() const;
  bool is_default(std::size_t index) const;
  double cost_us(std::size_t index) const;
  /// results.size() for a candidate that was not timed.
  std::size_t index_of(const tuner::Candidate& candidate) const;
  /// The fastest of the first `count` results.
  std::size_t best(std::size_t count) const;
};

using Cases = std::vector<const TimedCase*>;

enum class Clocks : std::uint8_t { kDeviceAndHost, kDevice };

/// Timings that `simmer bench` wrote, on any cards.
class Timings {
 public:
  /// Throws std::runtime_error, naming the line, for one that does not fit this build's ops.
  Timings(const std::vector<std::string>& paths, Clocks clocks);
  Timings(const Timings&) = delete;
  Timings& operator=(const Timings&) = delete;

  /// By op family, in the order of the files.
  std::map<std::string, Cases> families() const;

 private:
  std::map<std::string, tuner::Card> cards_;  // by the line that describes it
  std::vector<TimedCase> cases_;
};

std::shared_ptr<const model::Prior> prior_of(const Cases& cases);

}  // namespace simmer::costs
