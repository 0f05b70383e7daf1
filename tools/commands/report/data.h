#pragma once

#include <string>
#include <vector>

#include "cache/control/summary_log.h"
#include "cache/record.h"

namespace simmer::report {

/// What the page needs of the records and the jobs, as JSON that page/cases.js reads. It holds no
/// '<', so no name can end the element that it stands in.
std::string page_data(const std::vector<cache::Record>& records,
                      const std::vector<cache::SavedSummary>& jobs);

}  // namespace simmer::report
