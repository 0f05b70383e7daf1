#include "runtime/profile/recording.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <kineto/ActivityType.h>
#include <pthread.h>
#include <torch/csrc/autograd/profiler_kineto.h>
#include <torch/version.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <list>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <unordered_map>
#include <utility>

#include "kernels/common/launch_observer.h"
#include "references/core/case_key.h"
#include "runtime/callbacks.h"
#include "runtime/fusion/exposure.h"
#include "runtime/instance.h"
#include "runtime/profile/notes.h"
#include "runtime/serve/autograd_state.h"

namespace simmer::profile {
namespace {

using torch::autograd::profiler::KinetoEvent;

/// Torch's profiler records only this scope, which eager jobs never use. Its ranges are ours, and
/// each has its entry's index as its debug handle.
constexpr at::RecordScope kOwnScope = at::RecordScope::STATIC_RUNTIME_MODEL;

struct Log {
  /// Returns it, and its index.
  std::pair<Entry*, std::int64_t> add(Entry entry) {
    const std::scoped_lock lock(mutex);
    return {&entries.emplace_back(std::move(entry)), std::ssize(entries) - 1};
  }

  /// Taken inside the driver's calls, so nothing is called under it.
  std::mutex mutex;
  std::deque<Entry> entries;
  /// For each of Simmer's kernels, its launches in order: the chain's entry, or null.
  std::unordered_map<std::string, std::deque<Entry*>> launches;
};

struct Recorder {
  bool is_running() const {
    return is_recording() && runtime::torch_profiles().begun == own_profile &&
           !runtime::is_forked_child();
  }

  /// Held alone while the recording starts or ends, and shared by whatever touches an op's entry.
  std::shared_mutex mutex;
  c10::Device device = c10::kCPU;
  std::list<runtime::GlobalCallback> callbacks;
  /// Those of torch's profiler, which our ranges call although they are off torch's list.
  at::StepCallbacks profiler_callbacks;
  std::atomic<std::int64_t> own_profile = -1;
  bool is_abandoned = false;
  Log log;
};

/// Never destroyed: the job may exit in the middle of a recording.
Recorder& recorder() {
  static auto* const only = new Recorder;
  return *only;
}

/// An entry that has begun. A call may outlast its recording, and then its entry is gone.
struct Open final : at::ObserverContext {
  static at::StepCallbacks callbacks_of_range() {
    at::StepCallbacks callbacks = recorder().profiler_callbacks;
    callbacks.thread_id_ = at::RecordFunction::currentThreadId();
    return callbacks;
  }

  bool is_current() const { return recorder().is_running() && profile == recorder().own_profile; }

  std::int64_t profile = recorder().own_profile;
  Open* outer = nullptr;
  Entry* entry = nullptr;
  at::RecordFunction range{callbacks_of_range()};
};

thread_local Open* innermost = nullptr;
thread_local Entry* launching_chain = nullptr;

void describe(std::span<const c10::IValue> values, std::vector<Value>& to, Entry& entry) {
  for (const c10::IValue& value : values) {
    const std::optional<Value> described = Value::of(value, recorder().device.type());
    entry.has_plain_tensors = entry.has_plain_tensors && described;
    to.push_back(described.value_or(Value()));
  }
}

std::optional<Entry> entry_of(const at::RecordFunction& call) {
  if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    return Entry{.kind = Entry::Kind::kNode,
                 .name = call.name(),
                 .thread = call.forwardThreadId(),
                 .first_node = call.seqNr()};
  }
  const auto name = call.operator_name();
  const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!op || op->schema().name().starts_with("profiler::")) {
    return std::nullopt;
  }
  Entry entry{.name = call.name(),
              .thread = call.threadId(),
              .first_node = static_cast<std::int64_t>(at::sequence_number::peek()),
              .is_recomputed = runtime::is_recomputing()};
  describe(call.inputs(), entry.call.emplace(*op).arguments, entry);
  return entry;
}

std::unique_ptr<at::ObserverContext> begin_call(const at::RecordFunction& call) {
  if (!recorder().is_running()) {
    return nullptr;
  }
  const std::shared_lock lock(recorder().mutex);
  std::optional<Entry> entry = recorder().is_running() ? entry_of(call) : std::nullopt;
  if (!entry) {
    return nullptr;
  }
  entry->caller = innermost != nullptr && innermost->is_current() ? innermost->entry : nullptr;
  auto open = std::make_unique<Open>();
  const auto [added, index] = recorder().log.add(std::move(*entry));
  open->entry = added;
  open->outer = std::exchange(innermost, open.get());
  open->range.setDebugHandle(index);
  open->range.before("simmer");
  return open;
}

void end_call(const at::RecordFunction& call, at::ObserverContext* context) {
  auto* const open = static_cast<Open*>(context);
  if (open == nullptr || runtime::is_forked_child()) {
    return;
  }
  innermost = open->outer;
  const std::shared_lock lock(recorder().mutex);
  open->range.end();
  if (open->is_current()) {
    if (Entry& entry = *open->entry; entry.call) {
      entry.end_node = static_cast<std::int64_t>(at::sequence_number::peek());
      describe(call.outputs(), entry.call->results, entry);
    }
  }
}

/// Does nothing while the recording ends, since the caller may hold a lock that the end waits for.
void change_innermost(c10::function_ref<void(Entry&)> change) {
  const std::shared_lock lock(recorder().mutex, std::try_to_lock);
  if (lock && innermost != nullptr && innermost->is_current()) {
    change(*innermost->entry);
  }
}

void note_launch(const std::string& kernel) noexcept {
  Log& log = recorder().log;
  const std::scoped_lock lock(log.mutex);
  log.launches[kernel].push_back(launching_chain);
}

double us_of(const KinetoEvent& event) { return static_cast<double>(event.durationNs()) / 1e3; }

using Events = std::vector<const KinetoEvent*>;

double busy_us(Events events) {
  std::ranges::sort(events, {}, &KinetoEvent::startNs);
  std::uint64_t busy = 0;
  std::uint64_t until = 0;
  for (const KinetoEvent* event : events) {
    const std::uint64_t from = std::max(until, event->startNs());
    until = std::max(from, event->endNs());
    busy += until - from;
  }
  return static_cast<double>(busy) / 1e3;
}

double add_host_times(const Events& ranges, std::deque<Entry>& entries) {
  for (const KinetoEvent* range : ranges) {
    Entry& entry = entries.at(range->debugHandle());
    entry.us[""] += us_of(*range);
    if (entry.caller != nullptr) {
      entry.caller->us[""] -= us_of(*range);
    }
  }
  return busy_us(ranges);
}

/// A chain is launched from within a later op's call of the driver, and the profiler takes its
/// kernels for that op's. So they are known by their names and their order.
double add_kernel_times(const Events& ranges, Events kernels, Log& log) {
  std::unordered_map<std::uint64_t, Entry*> launchers;
  for (const KinetoEvent* range : ranges) {
    launchers[range->correlationId()] = &log.entries.at(range->debugHandle());
  }
  std::ranges::sort(kernels, {}, [](const KinetoEvent* kernel) {
    return std::pair(kernel->correlationId(), kernel->startNs());
  });
  for (const KinetoEvent* kernel : kernels) {
    const std::string name = kernel->name();
    Entry* entry = launchers[kernel->linkedCorrelationId()];
    if (std::deque<Entry*>& chains = log.launches[name]; !chains.empty()) {
      entry = chains.front() != nullptr ? chains.front() : entry;
      chains.pop_front();
    }
    if (entry == nullptr || entry->kind == Entry::Kind::kNode) {
      entry = &log.entries.emplace_back(
          Entry{.kind = Entry::Kind::kKernel, .name = name, .caller = entry});
    }
    entry->us[name] += us_of(*kernel);
  }
  return busy_us(std::move(kernels));
}

Recording recording_of(const std::vector<KinetoEvent>& events, c10::Device device, Log& log) {
  using enum libkineto::ActivityType;
  Events ranges;
  Events kernels;
  for (const KinetoEvent& event : events) {
    const auto type = static_cast<libkineto::ActivityType>(event.activityType());
    if (type == CONCURRENT_KERNEL || type == GPU_MEMCPY || type == GPU_MEMSET) {
      if (event.deviceIndex() == device.index()) {
        kernels.push_back(&event);
      }
    } else if (type == CPU_OP && event.debugHandle() >= 0) {
      ranges.push_back(&event);
    }
  }
  const std::scoped_lock lock(log.mutex);
  const double busy = device.is_cpu() ? add_host_times(ranges, log.entries)
                                      : add_kernel_times(ranges, std::move(kernels), log);
  return {std::exchange(log.entries, {}), busy};
}

auto global_profile() {
#if TORCH_VERSION_MINOR >= 14
  return torch::profiler::impl::ProfilerStateBase::getGlobal();
#else
  return torch::profiler::impl::ProfilerStateBase::get(/*global=*/true);
#endif
}

/// Once Kineto has started its thread, its static destructors hang in a forked child.
void skip_destructors_in_child() {
  on_exit(
      [](int status, void* /*unused*/) {
        std::fflush(nullptr);
        std::_Exit(status);
      },
      nullptr);
}

}  // namespace

bool note_routed(const Op& op, const Call& call, c10::function_ref<bool()> serve) {
  change_innermost([&](Entry& entry) {
    const fusion::Exposure::Trusted only_looking;
    if (CaseKey key; key.build(op, call, 0)) {
      entry.c = Case::of(op, call);
    }
    entry.is_routed = true;
  });
  const bool is_served = serve();
  change_innermost([&](Entry& entry) { entry.is_served = is_served; });
  return is_served;
}

void note_held() noexcept {
  change_innermost([](Entry& entry) { entry.is_held = true; });
}

int note_chain(const chain::Program& program, const chain::Launch& launch,
               c10::function_ref<int()> make) noexcept {
  const std::shared_lock lock(recorder().mutex, std::try_to_lock);
  if (lock && recorder().is_running()) {
    Entry chain{.kind = Entry::Kind::kChain,
                .name = program.names("+"),
                .work = work_of(program, launch),
                .elements = c10::sum_integers(launch.elements)};
    launching_chain = recorder().log.add(std::move(chain)).first;
  }
  const int error = make();
  launching_chain = nullptr;
  return error;
}

void recording::prepare(c10::Device device) {
  at::RecordFunctionCallback on_nodes(begin_call, end_call);
  at::RecordFunctionCallback on_ops(begin_call, end_call);
  on_nodes.scopes({at::RecordScope::BACKWARD_FUNCTION});
  on_ops.scopes({at::RecordScope::FUNCTION}).needsInputs(true).needsOutputs(true);
  const std::scoped_lock lock(recorder().mutex);
  recorder().device = device;
  recorder().callbacks.emplace_back(on_nodes);
  recorder().callbacks.emplace_back(on_ops);
}

void recording::start() {
  using namespace torch::profiler::impl;
  Recorder& own = recorder();
  const std::scoped_lock lock(own.mutex);
  if (own.is_abandoned) {
    return;
  }
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, skip_destructors_in_child);
  ProfilerConfig config(ProfilerState::KINETO);
  config.experimental_config.profile_all_threads = true;
  std::set activities{ActivityType::CPU};
  if (own.device.is_cuda()) {
    activities.insert(ActivityType::CUDA);
  }
  torch::autograd::profiler::prepareProfiler(config, activities);
  runtime::GlobalCallback::hold_back_forks([&] {
    torch::autograd::profiler::enableProfiler(config, activities, {kOwnScope});
    own.profiler_callbacks = at::getStepCallbacks(kOwnScope);
    global_profile()->removeCallback();
  });
  {
    const std::scoped_lock logging(own.log.mutex);
    own.log.entries.clear();
    own.log.launches.clear();
  }
  own.own_profile = runtime::torch_profiles().begun.load();
  kernels::launch_observer = note_launch;
  takes_notes = true;
}

std::optional<Recording> recording::finish() {
  Recorder& own = recorder();
  const std::scoped_lock lock(own.mutex);
  own.callbacks.clear();
  const bool is_running = own.is_running();
  takes_notes = false;
  kernels::launch_observer = nullptr;
  // Kineto has ended our profile if the job has begun one.
  if (!is_running || global_profile() == nullptr) {
    return std::nullopt;
  }
  return recording_of(torch::autograd::profiler::disableProfiler()->events(), own.device, own.log);
}

void recording::abandon() {
  {
    const std::scoped_lock lock(recorder().mutex);
    recorder().is_abandoned = true;
  }
  if (is_recording()) {
    // An exiting thread has destroyed the thread-locals that torch's callbacks need.
    std::async(std::launch::async, finish).wait();
  }
}

}  // namespace simmer::profile
