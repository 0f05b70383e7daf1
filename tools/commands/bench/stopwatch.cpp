#include "tools/commands/bench/stopwatch.h"

#include <tbb/parallel_for_each.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "references/core/registry.h"
#include "runtime/custom/case_settings.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"
#include "tuner/trial/timer.h"
#include "tuner/validation/validator.h"

namespace simmer::measure {
namespace {

using tuner::now_us;
using tuner::TrialEntry;

constexpr int kFewestLaps = 5;
constexpr int kEnoughLaps = 31;
/// As in a trial. The host is slower in the first lap after a wait.
constexpr int kLapsInASlot = 2;
/// A candidate this much slower than the best is not timed further.
constexpr double kHopelessFactor = 2;
/// In the first lap the host's pace is only a guess, and the median of three forgives one reading.
constexpr int kLapsOfTheHopeless = 3;

/// Returns why `body` failed, or nothing.
std::string failure_of(c10::function_ref<void()> body) {
  try {
    body();
    return {};
  } catch (const std::exception& error) {
    return log::summary(error);
  }
}

void list_candidates(const Case& c, std::vector<TrialEntry>& entries) {
  entries.push_back({.is_default = true, .plan = std::make_shared<tuner::StockPlan>(*c.op)});
  for (const Implementation* implementation : Registry::built_in().implementations(c)) {
    const std::size_t first = entries.size();
    const std::string failure = failure_of([&] {
      for (const Configuration& configuration : implementation->configurations(c)) {
        entries.push_back({{implementation, configuration}, entries.size() == first});
      }
    });
    if (!failure.empty()) {
      entries.emplace_back(TrialEntry{{implementation}}).reject(failure);
    }
  }
}

double cost_us(const TrialEntry* entry) { return entry->timing.cost_us(); }

std::string class_key(const Case& c) { return c.op->family() + " " + c.op->class_of(c); }

}  // namespace

double Stopwatch::copy_bytes_per_us() {
  const std::int64_t bytes = processor_.device().is_cuda() ? 1 << 30 : 1 << 26;
  TorchMemory memory(processor_.device());
  const c10::DataPtr one = memory.scratch(bytes);
  const c10::DataPtr other = memory.scratch(bytes);
  processor_.copy(other.get(), one.get(), bytes);
  constexpr double kLeadInUs = 100;
  const auto start = processor_.make_event();
  const auto end = processor_.make_event();
  std::vector<double> readings;
  for (int lap = 0; lap < kFewestLaps; ++lap) {
    processor_.stall(kLeadInUs);
    start->place();
    processor_.copy(one.get(), other.get(), bytes);
    end->place();
    context_.finish();
    readings.push_back(end->us_since(*start));
  }
  return 2 * static_cast<double>(bytes) / tuner::median(readings);
}

void Stopwatch::enlist(std::span<Measurement> measurements) const {
  std::vector<std::pair<const Case*, const tuner::Candidate*>> wanted;
  for (Measurement& measurement : measurements) {
    if (!measurement.c) {
      continue;
    }
    Case& c = *measurement.c;
    measurement.failure = failure_of([&] {
      c = runtime::as_met_here(c);
      measurement.line = c.op->name() + " " + c.text();
      list_candidates(c, measurement.contenders);
    });
    measurement.offered = measurement.contenders.size();
    for (const TrialEntry& entry : measurement.contenders) {
      if (!entry.candidate.is_stock()) {
        wanted.emplace_back(&c, &entry.candidate);
      }
    }
  }
  // A failure here comes again in set_up(), which reports it.
  tbb::parallel_for_each(wanted, [&](const auto& pair) {
    const tuner::QuietThread quiet;
    failure_of([&] {
      processor_.with_device([&] {
        pair.second->implementation->prepare(*pair.first, pair.second->configuration, Wait::kYes);
      });
    });
  });
}

void Stopwatch::time(Measurement& measurement) {
  if (!measurement.c || !measurement.failure.empty()) {
    return;
  }
  const Case& c = *measurement.c;
  measurement.failure = failure_of([&] {
    runtime::apply_settings(c);
    add_carried(c, measurement.contenders);
    tuner::Shadow data(c);
    at::Generator generator = processor_.make_generator(0);
    c.op->generate(c, 0, data.operands(), generator);
    const Call call = data.operands().call();
    std::vector<TrialEntry*> running;
    for (TrialEntry& entry : measurement.contenders) {
      if (entry.reason.empty()) {
        set_up(c, call, entry);
      }
      if (entry.reason.empty()) {
        running.push_back(&entry);
      }
    }
    if (const TrialEntry& stock = measurement.contenders.front(); !stock.reason.empty()) {
      throw std::runtime_error("stock failed: " + stock.reason);
    }
    run_laps(c, data.operands(), running);
    note_winner(c, measurement.contenders);
  });
  if (options_.validate && measurement.failure.empty()) {
    measurement.failure = failure_of([&] { validate_best(c, measurement); });
  }
  for (TrialEntry& entry : measurement.contenders) {
    entry.plan.reset();
  }
}

void Stopwatch::validate_best(const Case& c, Measurement& measurement) {
  processor_.run_trial([&] {
    tuner::Validator validator(c, context_, random_());
    for (const std::size_t index : measurement.ranking()) {
      TrialEntry& entry = measurement.contenders[index];
      const bool exact = entry.candidate.implementation->traits().exact;
      const auto breach = validator.on_generated_data(*entry.plan, exact);
      if (!breach) {
        entry.verdict = cache::Verdict::kPassed;
        break;
      }
      entry.reject(breach->inequality);
    }
    context_.finish();  // the next case is timed on another stream
  });
}

void Stopwatch::add_carried(const Case& c, std::vector<TrialEntry>& entries) {
  const auto eligible = Registry::built_in().implementations(c);
  const auto& winners = winners_by_class_[class_key(c)];
  for (const Winner& winner :
       std::span(winners).first(std::min(winners.size(), options_.carried))) {
    if (std::ranges::count(eligible, winner.candidate.implementation) > 0 &&
        std::ranges::count(entries, winner.candidate, &TrialEntry::candidate) == 0) {
      entries.push_back({winner.candidate});
    }
  }
}

void Stopwatch::note_winner(const Case& c, std::span<const TrialEntry> entries) {
  // By the device's time alone, because the host's hardly depends on the configuration.
  const TrialEntry* best = nullptr;
  double defaults_us = std::numeric_limits<double>::infinity();
  for (const TrialEntry& entry : entries) {
    if (entry.timing.empty()) {
      continue;
    }
    const auto& [implementation, configuration] = entry.candidate;
    const double us = entry.timing.device_us();
    if (entry.is_default) {
      defaults_us = std::min(defaults_us, us);
    } else if (implementation->transfers(configuration) &&
               (best == nullptr || us < best->timing.device_us())) {
      best = &entry;
    }
  }
  const double log_gain = best == nullptr ? 0 : std::log(defaults_us / best->timing.device_us());
  if (log_gain < tuner::Timing::kLeastGain) {
    return;
  }
  auto& winners = winners_by_class_[class_key(c)];
  auto winner = std::ranges::find(winners, best->candidate, &Winner::candidate);
  if (winner == winners.end()) {
    winner = winners.insert(winner, {best->candidate});
  }
  winner->log_gain += log_gain;
  std::ranges::stable_sort(winners, std::greater{}, &Winner::log_gain);
}

void Stopwatch::set_up(const Case& c, const Call& call, TrialEntry& entry) {
  const std::string failure = failure_of([&] {
    const tuner::Candidate& candidate = entry.candidate;
    const double before = now_us();
    if (!candidate.is_stock()) {
      entry.plan = candidate.implementation->prepare(c, candidate.configuration, Wait::kYes);
      if (!entry.plan) {
        entry.reason = "does not suit this case";
        return;
      }
    }
    const double prepared = now_us();
    TorchMemory memory(c.device);
    c.op->exercise(call, [&](const Call& inner) { return entry.plan->run(inner, memory); });
    entry.prepare_us = prepared - before;
    entry.first_host_us = now_us() - prepared;
    context_.finish();
  });
  if (!failure.empty()) {
    entry.reject(failure);
  }
}

void Stopwatch::run_laps(const Case& c, Operands& operands, std::vector<TrialEntry*> running) {
  tuner::Timer timer(c, operands, context_);
  const double deadline = now_us() + (options_.case_ms * tuner::kMillisecond);
  const tuner::Timing& stock = running.front()->timing;
  timer.run_laps(running, kLapsOfTheHopeless);
  const double limit = kHopelessFactor * cost_us(std::ranges::min(running, {}, cost_us));
  // So few readings of the host's time are not to be relied on.
  std::erase_if(running, [&](const TrialEntry* one) {
    return !one->candidate.is_stock() && one->timing.device_us() > limit;
  });
  while (stock.count() < kFewestLaps || (stock.count() < kEnoughLaps && now_us() < deadline)) {
    timer.run(running, kLapsInASlot);
  }
}

}  // namespace simmer::measure
