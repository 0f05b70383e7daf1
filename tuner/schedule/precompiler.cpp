#include "tuner/schedule/precompiler.h"

#include <tbb/info.h>
#include <tbb/parallel_for_each.h>

#include <algorithm>
#include <utility>

#include "tuner/device/fork_gate.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

constexpr int kFewestCores = 8;
/// Enough to keep the threads busy, and few enough to follow a change of the order soon.
constexpr std::size_t kCasesAtOnce = 3;
constexpr double kCalmUs = kSecond;

/// The trial meets the same failure, and reports it.
void attempt(const CaseState& state, Processor::Body body) try {
  const ForkGate::Inside inside;
  const QuietThread quiet;
  state.processor().with_device(body);
} catch (const std::exception& error) {
  log::debug("cannot compile ahead for " + state.c.op->name() + ": " + log::summary(error));
}

}  // namespace

bool Precompiler::has_spare_cores() { return tbb::info::default_concurrency() >= kFewestCores; }

void Precompiler::expect(std::vector<Queue::Item> upcoming) {
  if (!is_enabled_ || clock_.coarse_now_us() - last_new_case_us_ < kCalmUs) {
    return;
  }
  std::erase_if(upcoming, [&](const Queue::Item& state) {
    return state->was_precompiled ||
           std::ranges::none_of(registry_.implementations(state->c),
                                [](const Implementation* one) { return one->traits().compiles; });
  });
  const std::scoped_lock lock(mutex_);
  if (!upcoming.empty()) {
    upcoming_ = std::move(upcoming);
    worker_.wake();
  }
}

void Precompiler::cancel() {
  const std::scoped_lock lock(mutex_);
  upcoming_.clear();
}

std::vector<Queue::Item> Precompiler::take_some() {
  const std::scoped_lock lock(mutex_);
  const auto end =
      upcoming_.begin() + std::min<std::ptrdiff_t>(std::ssize(upcoming_), kCasesAtOnce);
  std::vector<Queue::Item> some(upcoming_.begin(), end);
  upcoming_.erase(upcoming_.begin(), end);
  for (const Queue::Item& state : some) {
    state->was_precompiled = true;
  }
  return some;
}

Worker::Next Precompiler::step() {
  const std::vector<Queue::Item> states = take_some();
  std::vector<std::pair<const CaseState*, Candidate>> wanted;
  for (const Queue::Item& state : states) {
    attempt(*state, [&] {
      for (const Implementation* implementation : registry_.implementations(state->c)) {
        if (implementation->traits().compiles) {
          for (const Configuration& configuration : implementation->configurations(state->c)) {
            wanted.emplace_back(state.get(), Candidate{implementation, configuration});
          }
        }
      }
    });
  }
  tbb::parallel_for_each(wanted, [&](const auto& pair) {
    const CaseState& state = *pair.first;
    const Candidate& candidate = pair.second;
    if (state.pending && !worker_.stopping()) {
      attempt(state, [&] {
        candidate.implementation->prepare(state.c, candidate.configuration, Wait::kOnlyToCompile);
      });
    }
  });
  return states.empty() ? Worker::Next::kWhenWoken : Worker::Next::kAgain;
}

}  // namespace simmer::tuner
