#pragma once

#include "cache/record.h"

namespace simmer::cache {

/// A record without findings and winner only names a case that a job met, so that it can be tuned
/// later. It never serves, and never outranks a tuned one.
inline bool is_tuned(const Record& record) { return !record.findings.empty(); }

}  // namespace simmer::cache
