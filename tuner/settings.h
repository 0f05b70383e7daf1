#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace simmer::tuner {

enum class Mode : std::uint8_t { kTune, kFrozen, kOff };

struct Settings {
  Mode mode = Mode::kTune;
  bool exact = false;
  bool predict = true;
  bool measure = true;
  double budget_percent = 5;
  /// The processes that train in step, and share the budget.
  int ranks = 1;
  /// A winner's age at its first check in the running job. Later ones come ever more seldom.
  double first_review_us = 30e6;
  std::map<std::string, std::string> forced;  // op name to implementation name
};

}  // namespace simmer::tuner
