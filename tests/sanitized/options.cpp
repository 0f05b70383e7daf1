// How the sanitized tests start.

#include <sched.h>
#include <tbb/task_arena.h>

#include <cstddef>
#include <new>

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

// TBB would recycle a task's memory out of the sanitizers' sight, and its next user would seem to
// race with its last.
namespace tbb::detail::r1 {
namespace {

constexpr std::align_val_t kTaskAlignment{128};
struct NoPool : d1::small_object_pool {};
NoPool no_pool;

}  // namespace

void* allocate(d1::small_object_pool*& pool, std::size_t number_of_bytes) {
  pool = &no_pool;
  return ::operator new(number_of_bytes, kTaskAlignment);
}

void* allocate(d1::small_object_pool*& pool, std::size_t number_of_bytes,
               const d1::execution_data& /*ed*/) {
  return allocate(pool, number_of_bytes);
}

void deallocate(d1::small_object_pool& /*pool*/, void* ptr, std::size_t /*number_of_bytes*/) {
  ::operator delete(ptr, kTaskAlignment);
}

void deallocate(d1::small_object_pool& pool, void* ptr, std::size_t number_of_bytes,
                const d1::execution_data& /*ed*/) {
  deallocate(pool, ptr, number_of_bytes);
}

}  // namespace tbb::detail::r1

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
