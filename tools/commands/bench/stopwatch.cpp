#include "tools/commands/bench/stopwatch.h"

#include <tbb/parallel_for_each.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "references/core/registry.h"
#include "tools/commands/bench/case_settings.h"
#include "tuner/device/clock.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"
#include "tuner/validation/validator.h"

namespace simmer::measure {
namespace {

using tuner::now_us;
using tuner::TrialEntry;

constexpr int kFewestLaps = 5;
constexpr int kMostLaps = 31;
/// A candidate this much slower than the best leaves the race early.
constexpr double kHopelessFactor = 2;
constexpr int kLapsOfTheHopeless = 2;
constexpr double kUsualHostUs = 100;
constexpr double kMarkerHostUs = 5;

/// Returns why `body` failed, or nothing.
std::string failure_of(c10::function_ref<void()> body) {
  try {
    body();
    return {};
  } catch (const std::exception& error) {
    return log::summary(error);
  }
}

void launch(const Case& c, const Call& call, const TrialEntry& contender) {
  TorchMemory memory(c.device);
  c.op->exercise(call, [&](const Call& inner) {
    return contender.plan ? contender.plan->run(inner, memory) : c.op->stock(inner);
  });
}

void list_candidates(const Case& c, std::vector<TrialEntry>& contenders) {
  contenders.push_back({.is_default = true});
  for (const Implementation* implementation : Registry::built_in().implementations(c)) {
    const std::size_t first = contenders.size();
    const std::string failure = failure_of([&] {
      for (const Configuration& configuration : implementation->configurations(c)) {
        contenders.push_back({{implementation, configuration}, contenders.size() == first});
      }
    });
    if (!failure.empty()) {
      contenders.emplace_back(TrialEntry{{implementation}}).reject(failure);
    }
  }
}

/// How long to stall the device so that it never waits for the host, which would read as its time.
double lead_in_us(std::span<TrialEntry* const> order) {
  double ahead_us = 0;
  double most_behind_us = 0;
  for (const TrialEntry* contender : order) {
    const tuner::Timing& timing = contender->timing;
    ahead_us -= kMarkerHostUs + (timing.empty() ? kUsualHostUs : 1.5 * timing.host_us());
    most_behind_us = std::max(most_behind_us, -ahead_us);
    ahead_us += timing.device_us() / 2;
  }
  return most_behind_us + kUsualHostUs;
}

double cost_us(const TrialEntry* contender) { return contender->timing.cost_us(); }

std::string class_key(const Case& c) { return c.op->family() + " " + c.op->class_of(c); }

}  // namespace

tuner::Event& Stopwatch::marker(std::size_t index) {
  while (markers_.size() <= index) {
    markers_.push_back(processor_.make_marker());
  }
  return *markers_[index];
}

void Stopwatch::finish() {
  const auto end = processor_.make_marker();
  end->place();
  while (!end->is_reached()) {
  }
}

double Stopwatch::copy_bytes_per_us() {
  const std::int64_t bytes = processor_.device().is_cuda() ? 1 << 30 : 1 << 26;
  TorchMemory memory(processor_.device());
  const c10::DataPtr one = memory.scratch(bytes);
  const c10::DataPtr other = memory.scratch(bytes);
  processor_.copy(other.get(), one.get(), bytes);
  std::vector<double> readings;
  for (int lap = 0; lap < kFewestLaps; ++lap) {
    processor_.stall(kUsualHostUs);
    marker(0).place();
    processor_.copy(one.get(), other.get(), bytes);
    marker(1).place();
    finish();
    readings.push_back(marker(1).us_since(marker(0)));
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
      c = helper::as_met_here(c);
      measurement.line = c.op->name() + " " + c.text();
      const double before = now_us();
      list_candidates(c, measurement.contenders);
      measurement.listing_us = now_us() - before;
    });
    measurement.offered = measurement.contenders.size();
    for (const TrialEntry& contender : measurement.contenders) {
      if (!contender.candidate.is_stock()) {
        wanted.emplace_back(&c, &contender.candidate);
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
    helper::apply_settings(c);
    add_carried(c, measurement.contenders);
    tuner::Shadow data(c);
    at::Generator generator = processor_.make_generator(0);
    c.op->generate(c, 0, data.operands(), generator);
    const Call call = data.operands().call();
    std::vector<TrialEntry*> running;
    for (TrialEntry& contender : measurement.contenders) {
      if (contender.reason.empty()) {
        set_up(c, call, contender);
      }
      if (contender.reason.empty()) {
        running.push_back(&contender);
      }
    }
    if (const TrialEntry& stock = measurement.contenders.front(); !stock.reason.empty()) {
      throw std::runtime_error("stock failed: " + stock.reason);
    }
    race(c, call, running);
    note_winner(c, measurement.contenders);
  });
  if (options_.validate && measurement.failure.empty()) {
    measurement.failure = failure_of([&] { validate_best(c, measurement); });
  }
  for (TrialEntry& contender : measurement.contenders) {
    contender.plan.reset();
  }
}

void Stopwatch::validate_best(const Case& c, Measurement& measurement) {
  const std::atomic<bool> never_stopping = false;
  tuner::TrialContext context(processor_, never_stopping);
  processor_.run_trial([&] {
    tuner::Validator validator(c, context, random_());
    for (const std::size_t index : measurement.ranking()) {
      TrialEntry& contender = measurement.contenders[index];
      const bool exact = contender.candidate.implementation->traits().exact;
      const auto breach = validator.on_generated_data(*contender.plan, exact);
      if (!breach) {
        contender.verdict = cache::Verdict::kPassed;
        break;
      }
      contender.reject(breach->inequality);
    }
    context.finish();  // the next case is timed on another stream
  });
}

void Stopwatch::add_carried(const Case& c, std::vector<TrialEntry>& contenders) {
  const auto eligible = Registry::built_in().implementations(c);
  const auto& winners = winners_by_class_[class_key(c)];
  for (const Winner& winner :
       std::span(winners).first(std::min(winners.size(), options_.carried))) {
    if (std::ranges::count(eligible, winner.candidate.implementation) > 0 &&
        std::ranges::count(contenders, winner.candidate, &TrialEntry::candidate) == 0) {
      contenders.push_back({winner.candidate});
    }
  }
}

void Stopwatch::note_winner(const Case& c, std::span<const TrialEntry> contenders) {
  // By the device's time alone, because the host's hardly depends on the configuration.
  const TrialEntry* best = nullptr;
  double defaults_us = std::numeric_limits<double>::infinity();
  for (const TrialEntry& contender : contenders) {
    if (contender.timing.empty()) {
      continue;
    }
    const auto& [implementation, configuration] = contender.candidate;
    const double us = contender.timing.device_us();
    if (contender.is_default) {
      defaults_us = std::min(defaults_us, us);
    } else if (implementation->transfers(configuration) &&
               (best == nullptr || us < best->timing.device_us())) {
      best = &contender;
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

void Stopwatch::set_up(const Case& c, const Call& call, TrialEntry& contender) {
  const std::string failure = failure_of([&] {
    const tuner::Candidate& candidate = contender.candidate;
    const double before = now_us();
    if (!candidate.is_stock()) {
      contender.plan = candidate.implementation->prepare(c, candidate.configuration, Wait::kYes);
      if (!contender.plan) {
        contender.reason = "does not suit this case";
        return;
      }
    }
    const double prepared = now_us();
    launch(c, call, contender);
    contender.prepare_us = prepared - before;
    contender.first_host_us = now_us() - prepared;
    finish();
  });
  if (!failure.empty()) {
    contender.reject(failure);
  }
}

void Stopwatch::race(const Case& c, const Call& call, std::vector<TrialEntry*> running) {
  const double deadline = now_us() + (options_.case_ms * tuner::kMillisecond);
  for (int lap = 1; !running.empty() && lap <= kMostLaps; ++lap) {
    // A fixed order biases readings by about 3%.
    std::ranges::shuffle(running, random_);
    run_lap(c, call, running);
    if (lap == kLapsOfTheHopeless) {
      const double limit = kHopelessFactor * cost_us(std::ranges::min(running, {}, cost_us));
      // Two readings of the host's time are too few to go by.
      std::erase_if(running, [&](const TrialEntry* one) {
        return !one->candidate.is_stock() && one->timing.device_us() > limit;
      });
    }
    if (lap >= kFewestLaps && now_us() > deadline) {
      break;
    }
  }
}

void Stopwatch::run_lap(const Case& c, const Call& call, std::span<TrialEntry* const> order) {
  marker(order.size());  // makes them all before the clock runs
  std::vector<double> host_us(order.size());
  processor_.stall(lead_in_us(order));
  marker(0).place();
  for (std::size_t i = 0; i < order.size(); ++i) {
    const double before = now_us();
    launch(c, call, *order[i]);
    host_us[i] = now_us() - before;
    marker(i + 1).place();
  }
  finish();
  for (std::size_t i = 0; i < order.size(); ++i) {
    order[i]->timing.add(marker(i + 1).us_since(marker(i)), host_us[i]);
  }
}

}  // namespace simmer::measure
