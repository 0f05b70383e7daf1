#pragma once

#include <optional>
#include <string>
#include <vector>

#include "references/case.h"
#include "tuner/contender.h"

namespace simmer::measure {

/// One line of a case list, and what has been measured of it.
struct Measurement {
  std::string group;
  std::string line;
  std::optional<Case> c;  // absent if the line is not a case that its op accepts
  std::string failure;
  bool settings_hold = true;
  /// Stock, the configurations that the implementations offer, then those carried from other cases.
  std::vector<tuner::Contender> contenders;
  std::size_t offered = 0;
  /// What the implementations took to list their configurations.
  double listing_us = 0;
};

}  // namespace simmer::measure
