#include "runtime/steps/watcher.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "runtime/callbacks.h"
#include "runtime/instance.h"
#include "runtime/serve/ranks.h"

namespace simmer::steps {
namespace {

using at::RecordScope;
using Context = std::unique_ptr<at::ObserverContext>;

struct Watcher {
  template <typename Event>
  void tell(const Event& event) {
    if (runtime::is_forked_child()) {
      return;  // it may have inherited the locks
    }
    const runtime::ForkGuard guard;
    std::unique_lock finding(finder_mutex);
    const std::optional<Boundary> boundary = event(finder);
    // The listener may take long, and other threads must not wait for it.
    finding.unlock();
    if (boundary && !is_listening.exchange(true)) {
      if (boundary->sign == Sign::kOptimizer) {
        on_ops.reset();
      }
      if (listener(*boundary)) {
        is_listening = false;
      } else {
        on_ops.reset();
        on_ranges.reset();
      }
    }
  }

  Listener listener;
  std::mutex finder_mutex;
  StepFinder finder;
  std::atomic<bool> is_listening = false;
  std::optional<runtime::GlobalCallback> on_ops;
  std::optional<runtime::GlobalCallback> on_ranges;
};

/// Never destroyed: ops may be called during exit.
Watcher& watcher() {
  static auto* const only = new Watcher;
  return *only;
}

thread_local int open_ops = 0;

/// The profiler's own ops are left out, and so are ranges that may end on another thread.
bool is_op(const at::RecordFunction& call) {
  return std::string_view(call.name()).starts_with("aten::");
}

Context begin_op(const at::RecordFunction& call) {
  if (is_op(call) && open_ops++ == 0 && torch::autograd::get_current_graph_task_id() < 0) {
    watcher().tell([&](StepFinder& finder) {
      return finder.on_call(call.threadId(), std::hash<std::string_view>{}(call.name()));
    });
  }
  return nullptr;
}

void end_op(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  open_ops -= is_op(call) ? 1 : 0;
}

bool is_optimizer_step(const at::RecordFunction& range) {
  return std::string_view(range.name()).starts_with("Optimizer.step#");
}

Context begin_range(const at::RecordFunction& range) {
  if (range.scope() == RecordScope::BACKWARD_FUNCTION) {
    watcher().tell([&](StepFinder& finder) {
      finder.on_backward(range.forwardThreadId());
      return std::optional<Boundary>();
    });
  } else if (is_optimizer_step(range)) {
    watcher().tell([](StepFinder& finder) { return finder.on_optimizer(); });
  }
  return nullptr;
}

}  // namespace

void watch(Listener listener) {
  watcher().listener = std::move(listener);
  watcher().on_ops.emplace(
      at::RecordFunctionCallback(begin_op, end_op).scopes({RecordScope::FUNCTION}));
  watcher().on_ranges.emplace(
      at::RecordFunctionCallback(begin_range)
          .scopes({RecordScope::BACKWARD_FUNCTION, RecordScope::USER_SCOPE}));
}

void watch_optimizers() {
  const auto tell_tuner = [](const at::RecordFunction& range) {
    // A fresh process must start no thread, since its children are served.
    const bool counts = is_optimizer_step(range) && !runtime::is_fresh();
    if (const auto simmer = counts ? runtime::active_instance() : std::nullopt) {
      simmer->tuner.on_optimizer(runtime::Ranks::are_several());
    }
    return Context();
  };
  runtime::watch_ranges(at::RecordFunctionCallback(tell_tuner));
}

}  // namespace simmer::steps
