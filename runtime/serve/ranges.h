#pragma once

#include <ATen/record_function.h>

namespace simmer::runtime {

/// Calls `callback` for the ranges that the job names on this thread, and in the backward passes
/// that the thread starts. Does nothing if the thread has it already.
///
/// A global callback would make forks unsafe. Torch copies their list under a lock, at each
/// thread's first op and for each autograd node. Unless the list is empty, the copy waits in malloc
/// while another thread forks, and the child inherits the lock.
void watch_ranges(at::RecordFunctionCallback callback);

}  // namespace simmer::runtime
