#pragma once

#include <ATen/record_function.h>
#include <c10/util/FunctionRef.h>

/// Callbacks of torch's RecordFunction that keep forks safe.
///
/// Torch copies its list of global callbacks under a lock, at each thread's first op and for each
/// autograd node. Unless the list is empty, the copy waits in malloc while another thread forks,
/// and the child inherits the lock. So nothing of Simmer's may be on that list during a fork.
namespace simmer::runtime {

/// Calls `callback` for the ranges that the job names on this thread, and in the backward passes
/// that the thread starts. Does nothing if the thread has it already.
void watch_ranges(at::RecordFunctionCallback callback);

/// Watches all threads while it lives, but misses the calls that begin during a fork.
class GlobalCallback {
 public:
  explicit GlobalCallback(const at::RecordFunctionCallback& callback);
  ~GlobalCallback();
  GlobalCallback(const GlobalCallback&) = delete;
  GlobalCallback& operator=(const GlobalCallback&) = delete;

  /// For pthread_atfork: before the fork, and after it in both processes.
  static void withdraw_all();
  static void restore_all();

  /// For code that has to leave another's callback on the list for a moment.
  static void hold_back_forks(c10::function_ref<void()> during);

 private:
  const at::RecordFunctionCallback callback_;
  at::CallbackHandle handle_ = at::INVALID_CALLBACK_HANDLE;
};

}  // namespace simmer::runtime
