// How the sanitized tests start.

#include <sched.h>

namespace {

/// With more cores the tuner compiles on several threads, which TBB also joins out of sight.
[[gnu::constructor]] void use_few_cores() {
  constexpr int kMostCores = 4;
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) {
    for (int core = 0; CPU_COUNT(&cores) > kMostCores; ++core) {
      CPU_CLR(core, &cores);
    }
    sched_setaffinity(0, sizeof cores, &cores);
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

// The leak check would report the thread-local storage of TBB's threads, which outlive the tests.
const char* __asan_default_options() { return "detect_stack_use_after_return=1:detect_leaks=0"; }

const char* __ubsan_default_options() { return "print_stacktrace=1"; }

// torch and TBB are not instrumented, so their own atomics would look like races. The
// suppression below matches the earlier access, whose stack a short history would have dropped.
const char* __tsan_default_options() { return "ignore_noninstrumented_modules=1:history_size=7"; }

// TBB hands a task to its thread inside the library, out of sight.
const char* __tsan_default_suppressions() { return "race:enqueue_impl"; }
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
