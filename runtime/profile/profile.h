#pragma once

namespace simmer::profile {

/// If `simmer profile` has started this job: finds its steps, lets it warm up, and writes the
/// report for the command. Does nothing in any other job. Simmer must be active.
void start_if_asked();
/// Before the process exits.
void stop();

}  // namespace simmer::profile
