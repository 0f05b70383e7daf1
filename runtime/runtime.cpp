#include "runtime/runtime.h"

#include <sys/syscall.h>  // glibc 2.28 has no gettid()
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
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
#include "runtime/job_files.h"
#include "runtime/kernel_folder.h"
#include "runtime/options.h"
#include "runtime/profile/notes.h"
#include "runtime/profile/profile.h"
#include "runtime/serve/call_router.h"
#include "runtime/serve/ranks.h"
#include "runtime/steps/watcher.h"
#include "runtime/summary.h"

namespace simmer::runtime {
namespace {

cache::Readings readings() {
  const ForkGuard guard;
  const auto active = active_instance();
  return active ? readings_of(active->tuner.counters(), active->tuner.is_idle(),
                              fusion::obstacle().empty())
                : cache::Readings();
}

struct Runtime {
  explicit Runtime(Options given) : options(std::move(given)) {}

  tuner::Tuner make_tuner() const {
    return {options.tuner, Registry::built_in(), is_frozen() ? cache::frozen(locations) : locations,
            tuner::make_processor};
  }
  JobFiles make_files() {
    JobFiles::Source source{readings, summary, [this] { return is_job(); }};
    return {options.stats_path, is_frozen() ? "" : locations.writable, std::move(source)};
  }

  bool is_frozen() const { return options.tuner.mode == tuner::Mode::kFrozen; }
  bool is_job() { return tuner.counters().cases_seen.get() > 0; }

  const Options options;
  const cache::Locations locations = cache::locations_from_environment();
  tuner::Tuner tuner = make_tuner();
  JobFiles files = make_files();
  SharedMemo memo;
  std::once_flag begun;
  std::once_flag stopped;
};

/// Whether a backend's calls are served.
enum class Service : std::uint8_t { kNo, kYes, kOnceBegun };

/// Never destroyed: hooks may run in other threads and in static destructors.
std::atomic<Runtime*> instance = nullptr;
std::atomic<Service> cuda_service = Service::kNo;
std::atomic<Service> cpu_service = Service::kNo;

void set_services(Service service) {
  const Options& options = instance.load()->options;
  cuda_service = options.serve_cuda ? service : Service::kNo;
  cpu_service = options.serve_cpu ? service : Service::kNo;
}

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

void watch_this_thread() {
  Ranks::watch_phases();
  steps::watch_optimizers();
}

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
    watch_this_thread();
    this_router = new CallRouter(instance.load()->tuner, instance.load()->memo);
  }
  return this_router;
}

[[gnu::cold, gnu::noinline]] bool serve_and_note(CallRouter& router, const Op& op, const Call& call,
                                                 Outputs& outputs) {
  return profile::note_routed(op, call, [&] { return router.serve(op, call, outputs); });
}

void pass_every_call_on() {
  set_services(Service::kNo);
  fusion::abandon();
}

/// A served child is a job of its own: its budget, its files and the crashes that it heeds all date
/// from the fork. A frozen tuner has none of these, and keeps the bundle that it has read. The
/// parts are made anew in place, so that references to them stay valid.
void go_on_in_child(bool is_served) {
  Runtime& runtime = *instance;
  if (!is_served) {
    pass_every_call_on();
    return;
  }
  if (!runtime.is_frozen()) {
    std::destroy_at(&runtime.tuner);
    new (&runtime.tuner) tuner::Tuner(runtime.make_tuner());
    fusion::renew(runtime.tuner);
  }
  std::destroy_at(&runtime.files);
  new (&runtime.files) JobFiles(runtime.make_files());
}

bool is_all_disabled() {
  const Scope::Chain chain = Scope::applicable();
  return !chain.empty() &&
         std::ranges::all_of(chain, [](auto& scope) { return scope->is_disabled; });
}

/// For the calls up to the first that Simmer takes. Returns whether it takes this one.
[[gnu::cold, gnu::noinline]] bool begin() {
  const ForkGuard guard;
  if (Scope::is_in_use() && !is_forked_child() && is_all_disabled()) {
    return false;
  }
  std::call_once(instance.load()->begun, [] {
    end_freshness();
    if (is_forked_child()) {
      pass_every_call_on();
      return;
    }
    // Again, since a worker gets its variables only after it has started.
    note_place(place_in(std::getenv));
    instance.load()->files.start();
    set_services(Service::kYes);
  });
  return !is_forked_child();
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
  const ForkGuard guard;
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
  watch_forks(go_on_in_child);
  if (runtime.options.tuner.mode != tuner::Mode::kOff) {
    if (runtime.options.serve_cuda && fusion::start(runtime.tuner, runtime.options.tuner)) {
      install_chain_hooks(runtime.options.tuner);
    }
    install_hooks();
    Ranks::note_group(runtime.options.tuner.ranks);
    pause_while_profiling(runtime.tuner);
    note_ending_on_terminate();
    set_services(Service::kOnceBegun);
    watch_this_thread();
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
  // Most children are no job, and have nothing to stop or to tell.
  if (runtime == nullptr || is_forked_child() || (is_inherited() && is_fresh())) {
    return;
  }
  end_freshness();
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
    const std::string text = runtime->is_job() ? summary() : "";
    if (!text.empty()) {
      log::info(text);
    }
    cache::Readings last = readings();
    last.tuning_idle = was_idle;
    runtime->files.finish(stats_json(last), text);
  });
}

std::string stats() { return stats_json(readings()); }

std::string summary() {
  const auto active = active_instance();
  if (!active) {
    return std::string("Simmer is not active: ") + why_inactive();
  }
  return summary_of(active->tuner.counters(), active->tuner.totals(), fusion::obstacle());
}

std::optional<Instance> active_instance() {
  Runtime* const runtime = instance;
  if (runtime == nullptr || is_forked_child() || runtime->options.tuner.mode == tuner::Mode::kOff) {
    return std::nullopt;
  }
  return Instance{runtime->options, runtime->tuner, runtime->memo};
}

const char* why_inactive() {
  if (instance.load()->options.tuner.mode == tuner::Mode::kOff) {
    return "SIMMER_MODE is off";
  }
  return is_data_worker() ? "a DataLoader's worker runs on stock"
                          : "a forked child runs on stock if Simmer had served its parent";
}

const cache::Locations& cache_locations() { return instance.load()->locations; }

void note_place(Place place) {
  Runtime& runtime = *instance;
  if (runtime.options.tuner.mode == tuner::Mode::kOff) {
    return;
  }
  if (is_forked_child()) {
    static std::atomic<bool> has_warned = false;
    // Not log::warn, whose lock may be inherited.
    if (log::enabled(log::Level::kWarn) && !is_data_worker() && !has_warned.exchange(true)) {
      log::error(
          "this worker runs without Simmer, which had served its parent before the fork; start it "
          "with `spawn`, or put the parent's ops under `simmer.disabled()`");
    }
    return;
  }
  if (place.is_later_rank) {
    runtime.files.keep_no_summary();
    if (runtime.options.log_level == log::Level::kInfo) {
      log::set_level(log::Level::kWarn);
    }
  }
  Ranks::note_group(place.ranks);
  runtime.tuner.note_ranks(place.ranks);
}

std::vector<std::shared_ptr<tuner::CaseState>> Instance::states() const {
  auto all = fusion::states();
  std::ranges::move(memo.states(), std::back_inserter(all));
  return all;
}

bool is_job_thread() { return this_router != nullptr || thread_is_ending; }

[[gnu::hot]] bool wants(c10::DispatchKey backend) {
  if (backend != c10::DispatchKey::CUDA && backend != c10::DispatchKey::CPU) {
    return false;
  }
  const Service service = (backend == c10::DispatchKey::CUDA ? cuda_service : cpu_service)
                              .load(std::memory_order_acquire);
  return service != Service::kNo && !Bypass::active() && (service == Service::kYes || begin());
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
