#pragma once

#include <vector>

#include "cache/record.h"

namespace simmer::cache {

/// At most `most` of one GPU's and torch's records, spread over their classes: the newest of each
/// class, then the second newest of each, and so on. The order given does not matter.
std::vector<const Record*> spread_sample(const std::vector<const Record*>& records,
                                         std::size_t most);

}  // namespace simmer::cache
