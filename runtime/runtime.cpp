#include "runtime/runtime.h"

#include <pthread.h>
#include <sys/syscall.h>  // glibc 2.28 has no gettid()
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>

#include "cache/environment.h"
#include "references/core/bypass.h"
#include "references/support/blocked_signals.h"
#include "runtime/bridge/entries.h"
#include "runtime/bridge/python.h"
#include "runtime/custom/plugins.h"
#include "runtime/fusion/fusion.h"
#include "runtime/hooks/chains.h"
#include "runtime/hooks/hooks.h"
#include "runtime/instance.h"
#include "runtime/kernel_folder.h"
#include "runtime/options.h"
#include "runtime/profile/notes.h"
#include "runtime/profile/profile.h"
#include "runtime/serve/call_router.h"
#include "runtime/serve/ranks.h"
#include "runtime/summary.h"
#include "tuner/device/fork_gate.h"

namespace simmer::runtime {
namespace {

cache::Locations locations_for(tuner::Mode mode) {
  const cache::Locations locations = cache::locations_from_environment();
  return mode == tuner::Mode::kFrozen ? cache::frozen(locations) : locations;
}

struct Runtime {
  explicit Runtime(Options given)
      : options(std::move(given)),
        tuner(options.tuner, Registry::built_in(), locations_for(options.tuner.mode),
              tuner::make_processor) {}

  const Options options;
  const pid_t process = getpid();
  const std::filesystem::file_time_type started = std::filesystem::file_time_type::clock::now();
  tuner::Tuner tuner;
  SharedMemo memo;
  std::once_flag stopped;
};

/// Never destroyed: hooks may run in other threads and in static destructors.
std::atomic<Runtime*> instance = nullptr;
std::atomic<bool> serves_cuda = false;
std::atomic<bool> serves_cpu = false;

thread_local CallRouter* this_router = nullptr;
thread_local bool thread_is_ending = false;

/// The worker must stop before the static destructors of the libraries that it calls. Those run in
/// reverse order of first use, so a handler registered at start-up comes too late. The thread that
/// calls exit() destroys its thread-locals first, and a handler registered then runs before all.
struct ThreadGuard {
  ThreadGuard() = default;
  ThreadGuard(const ThreadGuard&) = delete;
  ThreadGuard& operator=(const ThreadGuard&) = delete;

  ~ThreadGuard() {
    constexpr int kMostHandlers = 4096;
    static std::atomic<int> handlers = 0;
    thread_is_ending = true;
    if (is_forked_child()) {
      return;
    }
    delete std::exchange(this_router, nullptr);
    if (syscall(SYS_gettid) == getpid() || handlers++ < kMostHandlers) {
      std::atexit(stop);
    }
  }
};

void guard_this_thread() { thread_local const ThreadGuard guard; }

/// Not at the start, since the job may yet add the ops and implementations that it forces.
void check_forced_names() {
  static std::atomic<bool> is_done = false;
  if (!is_done.exchange(true)) {
    for (const std::string& complaint : instance.load()->options.unknown_forced_names()) {
      log::warn(complaint);
    }
  }
}

[[gnu::noinline]] CallRouter* start_serving_this_thread() {
  if (!thread_is_ending) {
    check_forced_names();
    guard_this_thread();
    this_router = new CallRouter(instance.load()->tuner, instance.load()->memo);
  }
  return this_router;
}

[[gnu::cold, gnu::noinline]] bool serve_and_note(CallRouter& router, const Op& op, const Call& call,
                                                 Outputs& outputs) {
  return profile::note_routed(op, call, [&] { return router.serve(op, call, outputs); });
}

void pass_every_call_on() {
  serves_cuda = false;
  serves_cpu = false;
  fusion::abandon();
}

/// A node that went on without its bundle would choose differently from the others.
void exit_unless_bundle_is_whole(tuner::Tuner& tuner) {
  const BlockedSignals blocked;
  if (const auto trouble = tuner.read_bundle()) {
    log::error(
        tuner::Unrepeatable::explanation("SIMMER_CACHE_PATH cannot be read whole: " + *trouble));
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);  // exit handlers cannot run while a library is being loaded
  }
}

/// An uncaught exception, as NCCL's watchdog ends a job with, runs no exit handler.
void note_ending_on_terminate() {
  static const std::terminate_handler before = std::set_terminate([] {
    if (!is_forked_child()) {
      instance.load()->tuner.note_ending();
    }
    before();
  });
}

void start_once() {
  Options options = read_options(std::getenv, Registry::built_in(), machine_has_gpu());
  log::set_level(options.log_level);
  for (const std::string& complaint : options.complaints) {
    log::warn(complaint);
  }
  for (const std::string& complaint : cache::unknown_variables()) {
    log::warn(complaint);
  }
  if (const auto cache = cache::locations_from_environment().writable; !cache.empty()) {
    kernels::KernelStore::in_use() =
        kernel_store_in(cache, options.tuner.mode == tuner::Mode::kTune);
  } else if (options.tuner.mode == tuner::Mode::kTune) {
    log::warn(
        "there is no home folder for the cache, so no result is kept; set SIMMER_CACHE_DIR to an "
        "absolute path");
  }
  Runtime& runtime = *(instance = new Runtime(std::move(options)));
  exit_unless_bundle_is_whole(runtime.tuner);
  guard_this_thread();
  std::atexit(stop);  // for exit() from a thread that has never called an op
  // A child has no worker, and may have inherited any of its locks.
  pthread_atfork([] { tuner::ForkGate::close(); }, tuner::ForkGate::open, pass_every_call_on);
  if (runtime.options.tuner.mode != tuner::Mode::kOff) {
    if (runtime.options.serve_cuda && fusion::start(runtime.tuner, runtime.options.tuner)) {
      install_chain_hooks(runtime.options.tuner);
    }
    install_hooks();
    Ranks::note_group(runtime.options.tuner.ranks);
    pause_while_profiling(runtime.tuner);
    note_ending_on_terminate();
    serves_cuda = runtime.options.serve_cuda;
    serves_cpu = runtime.options.serve_cpu;
    profile::start_if_asked();
  }
  install_entries();
  load_plugins_from_environment();
}

}  // namespace

void start() {
  static std::once_flag started;
  std::call_once(started, start_once);
}

void stop() {
  Runtime* const runtime = instance;
  if (runtime == nullptr || is_forked_child()) {
    return;
  }
  std::call_once(runtime->stopped, [&] {
    profile::stop();
    fusion::stop();
    const bool was_idle = runtime->tuner.is_idle();
    if (python::has_abandoned_worker()) {
      runtime->tuner.stop(0);
    } else {
      runtime->tuner.stop();
    }
    check_forced_names();
    const tuner::Counters& counters = runtime->tuner.counters();
    // A launcher such as torchrun calls no op, and must not overwrite its job's file.
    const bool is_job = counters.cases_seen.get() > 0;
    if (is_job && log::enabled(log::Level::kInfo)) {
      log::info(summary_of(counters, runtime->tuner.totals(), fusion::obstacle()));
    }
    if (!runtime->options.stats_path.empty()) {
      write_stats(runtime->options.stats_path,
                  stats_json(counters, was_idle, fusion::obstacle().empty()),
                  is_job ? std::nullopt : std::optional(runtime->started));
    }
  });
}

std::string stats() {
  Runtime* const runtime = instance;
  if (runtime == nullptr || is_forked_child()) {
    return "{}";
  }
  return stats_json(runtime->tuner.counters(), runtime->tuner.is_idle(),
                    fusion::obstacle().empty());
}

bool is_forked_child() { return instance != nullptr && instance.load()->process != getpid(); }

std::optional<Instance> active_instance() {
  Runtime* const runtime = instance;
  if (runtime == nullptr || is_forked_child() || runtime->options.tuner.mode == tuner::Mode::kOff) {
    return std::nullopt;
  }
  return Instance{runtime->options, runtime->tuner, runtime->memo};
}

std::vector<std::shared_ptr<tuner::CaseState>> Instance::states() const {
  auto all = fusion::states();
  std::ranges::move(memo.states(), std::back_inserter(all));
  return all;
}

bool is_job_thread() { return this_router != nullptr || thread_is_ending; }

[[gnu::hot]] bool wants(c10::DispatchKey backend) {
  const bool is_served =
      (backend == c10::DispatchKey::CUDA && serves_cuda.load(std::memory_order_acquire)) ||
      (backend == c10::DispatchKey::CPU && serves_cpu.load(std::memory_order_acquire));
  return is_served && !Bypass::active();
}

[[gnu::hot, gnu::flatten]] bool serve(const Op& op, const Call& call, Outputs& outputs) {
  CallRouter* const router = this_router != nullptr ? this_router : start_serving_this_thread();
  if (profile::is_recording() && router != nullptr) [[unlikely]] {
    return serve_and_note(*router, op, call, outputs);
  }
  return router != nullptr && router->serve(op, call, outputs);
}

bool serve_represented(const Case& representative, double scale, const Call& call,
                       Outputs& outputs) {
  CallRouter* const router = this_router != nullptr ? this_router : start_serving_this_thread();
  return router != nullptr && router->serve_represented(representative, scale, call, outputs);
}

}  // namespace simmer::runtime
