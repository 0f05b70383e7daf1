#include "tuner/schedule/precompiler.h"

#include <tbb/info.h>

#include <algorithm>
#include <utility>

#include "tuner/device/fork_gate.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

constexpr int kFewestCores = 8;
constexpr int kMostCompilers = 6;
constexpr double kCalmUs = kSecond;

KernelSet kernels_of(const Task& task) {
  return task.kind == TaskKind::kPreview ? KernelSet::kDefault : KernelSet::kAll;
}

/// The trial meets the same failure, and reports it.
void attempt(const CaseState& state, Processor::Body body) try {
  const ForkGate::Inside inside;
  const QuietThread quiet;
  state.processor().with_device(body);
} catch (const std::exception& error) {
  log::debug("cannot compile ahead for " + state.c.op->name() + ": " + log::summary(error));
}

}  // namespace

int Precompiler::spare_cores() {
  const int cores = tbb::info::default_concurrency();
  return cores < kFewestCores ? 0 : std::min(cores * 3 / kFewestCores, kMostCompilers);
}

Precompiler::Precompiler(const Registry& registry, Clock clock, int threads)
    : registry_(registry), clock_(clock) {
  while (std::ssize(workers_) < threads) {
    workers_.emplace_back([this] { return step(); }, clock);
  }
}

bool Precompiler::may_start() const {
  return !workers_.empty() &&
         (calm_steps_ > 1 || clock_.coarse_now_us() - last_new_case_us_ >= kCalmUs);
}

bool Precompiler::has_kernels(const CaseState& state) const {
  return std::ranges::any_of(registry_.implementations(state.c),
                             [](const Implementation* one) { return one->traits().compiles; });
}

bool Precompiler::is_awaited_by(const Task& task) const {
  return may_start() && task.state->precompiled < kernels_of(task) && has_kernels(*task.state);
}

void Precompiler::expect(std::vector<Task> upcoming) {
  std::erase_if(upcoming, [&](const Task& task) {
    return task.state->precompiling >= kernels_of(task) || !is_awaited_by(task);
  });
  const std::scoped_lock lock(mutex_);
  if (!upcoming.empty()) {
    upcoming_ = std::move(upcoming);
    std::ranges::for_each(workers_, &Worker::wake);
  }
}

void Precompiler::cancel() {
  const std::scoped_lock lock(mutex_);
  upcoming_.clear();
}

bool Precompiler::is_asleep() const { return std::ranges::all_of(workers_, &Worker::is_asleep); }

bool Precompiler::stop(double timeout_us) {
  is_stopping_ = true;
  const double deadline = clock_.now_us() + timeout_us;
  return std::ranges::count_if(workers_, [&](Worker& worker) {
           return !worker.stop(std::max(0.0, deadline - clock_.now_us()));
         }) == 0;
}

std::optional<Task> Precompiler::take() {
  const std::scoped_lock lock(mutex_);
  if (upcoming_.empty()) {
    return std::nullopt;
  }
  Task task = std::move(upcoming_.front());
  upcoming_.erase(upcoming_.begin());
  task.state->precompiling = kernels_of(task);
  return task;
}

Worker::Next Precompiler::step() {
  const std::optional<Task> task = take();
  if (!task) {
    return Worker::Next::kWhenWoken;
  }
  CaseState& state = *task->state;
  const KernelSet wanted = kernels_of(*task);
  for (const Implementation* implementation : registry_.implementations(state.c)) {
    std::vector<Configuration> configurations;
    if (implementation->traits().compiles) {
      attempt(state, [&] { configurations = implementation->configurations(state.c); });
    }
    if (wanted == KernelSet::kDefault && !configurations.empty()) {
      configurations.resize(1);
    }
    for (const Configuration& configuration : configurations) {
      if (state.pending && !is_stopping_) {
        attempt(state,
                [&] { implementation->prepare(state.c, configuration, Wait::kOnlyToCompile); });
      }
    }
  }
  state.precompiled = std::max(state.precompiled.load(), wanted);
  return Worker::Next::kAgain;
}

}  // namespace simmer::tuner
