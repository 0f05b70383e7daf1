#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/prior.h"

namespace simmer::costs {

/// Each element holds the observations of one case. An implementation with few gets no prior. The
/// same cases give the same prior.
model::Prior fit_prior(std::span<const std::vector<model::Observation>> cases);

/// The inverse of Prior::parse().
std::string text_of(const model::Prior& prior);

}  // namespace simmer::costs
