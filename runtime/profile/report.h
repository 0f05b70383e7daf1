#pragma once

#include <nlohmann/json.hpp>

#include "runtime/instance.h"
#include "runtime/profile/card.h"
#include "runtime/profile/recording.h"

namespace simmer::profile {

/// The report's `ops`, as docs/profile.md describes them. Times and counts are those of one step.
nlohmann::ordered_json ops_of(const Recording& recording, int steps, const Card& card,
                              const runtime::Instance& simmer);

}  // namespace simmer::profile
