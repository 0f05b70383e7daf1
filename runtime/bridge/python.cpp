#include "runtime/bridge/python.h"

#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <stdexcept>
#include <thread>

#include "references/support/blocked_signals.h"
#include "runtime/include/simmer/detail/core.h"
#include "runtime/instance.h"
#include "tuner/device/clock.h"
#include "tuner/device/fork_gate.h"
#include "tuner/trial/trial_context.h"

namespace simmer::runtime::python {
namespace {

/// A call that outlasts this is compiling, under no lock that the child's torch would need.
constexpr double kLongestForkWaitUs = 250 * tuner::kMillisecond;

std::atomic<int> background_calls = 0;
std::atomic<bool> is_closed = false;
std::atomic<bool> is_abandoned = false;

/// The tuner's threads block every signal, but abandon_worker() must reach one that is in Python.
void admit_stop_signal() {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGRTMAX);
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
}

Answer enter(std::int64_t function, const Arguments& arguments, bool background, bool rehearse) {
  static const c10::OperatorHandle entry =
      c10::Dispatcher::singleton().findSchemaOrThrow("_simmer::python", "");
  c10::Stack stack{function, detail::list_of(arguments), background, rehearse};
  entry.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
  const std::string& error = stack[2].toStringRef();
  TORCH_CHECK_WITH(OutOfMemoryError, !error.starts_with("OutOfMemoryError"), error);
  if (!error.empty()) {
    throw std::runtime_error(error);
  }
  return {stack[0].toListRef().vec(), stack[1].toBool()};
}

void require_interpreter() {
  if (is_closed) {
    throw tuner::Interrupted("Python is exiting");
  }
}

}  // namespace

Answer call(std::int64_t function, const Arguments& arguments, bool rehearse) {
  if (is_job_thread()) {
    return enter(function, arguments, false, false);
  }
  require_interpreter();
  ++background_calls;
  const tuner::ForkGate::Outside outside;
  const BlockedSignals restores_the_mask;
  admit_stop_signal();
  const auto leave = c10::make_scope_exit([] { --background_calls; });
  Answer answer;
  try {
    answer = enter(function, arguments, true, rehearse);
  } catch (const std::exception&) {
    require_interpreter();  // being cut short is no fault of the function's
    throw;
  }
  require_interpreter();
  return answer;
}

void before_fork() {
  tuner::ForkGate::close();
  const double deadline = tuner::now_us() + kLongestForkWaitUs;
  while (background_calls > 0 && tuner::now_us() < deadline) {
    std::this_thread::sleep_for(tuner::as_duration(100));
  }
}

void after_fork() { tuner::ForkGate::open(); }

void close() { is_closed = true; }

int abandon_worker() {
  is_abandoned = true;
  std::signal(SIGRTMAX, [](int /*signal*/) {
    while (true) {
      pause();
    }
  });
  return SIGRTMAX;
}

bool has_abandoned_worker() { return is_abandoned; }

}  // namespace simmer::runtime::python
