#include "runtime/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>
#include <string_view>
#include <vector>

#include "cache/text.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {
namespace {

using cache::count_text;
using tuner::StockReason;
using tuner::Totals;
using Lines = std::vector<std::string>;
using Amounts = std::map<std::string, std::int64_t>;

constexpr std::size_t kMostOps = 8;
constexpr std::size_t kMostNames = 3;
constexpr std::size_t kMostRejections = 3;

std::string_view text_of(StockReason reason) {
  switch (reason) {
    case StockReason::kFastest:
      return "no valid candidate was faster";
    case StockReason::kWithdrawn:
      return "the winner failed or lacked memory in the job";
    case StockReason::kWaiting:
      return "still waiting for a trial; a longer run or a higher SIMMER_BUDGET gets further";
    case StockReason::kInterrupted:
      return "the trial was interrupted";
    case StockReason::kNoMemory:
      return "no memory for a trial";
    case StockReason::kTooSmall:
      return "too little to gain to repay a trial";
    case StockReason::kSeldom:
      return "called too seldom to tune";
    case StockReason::kUnsupported:
      return "no implementation suits";
    case StockReason::kInexact:
      return "the job asks for stock's bits, which no implementation gives";
    case StockReason::kOtherRanks:
      return "other ranks may compute the same, so only exact implementations serve; to win the "
             "rest back, run `simmer warm` and `simmer cache export FILE`, then give all ranks "
             "SIMMER_MODE=frozen and that bundle as SIMMER_CACHE_PATH";
    case StockReason::kCrashes:
      return "a kernel's fault ended the last runs of this command";
    case StockReason::kFrozen:
      return "not in the cache, and SIMMER_MODE is frozen";
    case StockReason::kForced:
      return "set by SIMMER_FORCE";
    case StockReason::kTrouble:
      break;
  }
  return "the trial failed";
}

std::string_view text_of(tuner::WhyUnmeasured why) {
  switch (why) {
    case tuner::WhyUnmeasured::kTooShort:
      return "the run was too short, or its ranks have no optimizer to count steps by";
    case tuner::WhyUnmeasured::kOff:
      return "SIMMER_MEASURE is off, or SIMMER_FORCE names an implementation";
    case tuner::WhyUnmeasured::kWouldChangeBits:
      return "steps on stock would change a frozen job's bits";
    case tuner::WhyUnmeasured::kStepsDiffer:
      return "the steps differ in size, so none can stand for another";
    case tuner::WhyUnmeasured::kNoMemory:
      return "stock's steps might not fit into the GPU's memory";
    case tuner::WhyUnmeasured::kNoSteps:
      break;
  }
  return "Simmer found no steps with a matrix product or a convolution";
}

std::string gain_line(const tuner::Measurement& measurement) {
  if (!measurement.gain) {
    return fmt::format("the gain was not measured: {}", text_of(measurement.why_not));
  }
  const tuner::Gain& gain = *measurement.gain;
  return fmt::format(
      "measured {:.2f}x (+/- {:.2f}) stock's speed, {} into the run: {} a step instead of {}{}",
      gain.speedup(), gain.uncertainty, log::duration(measurement.age_us),
      log::duration(gain.step_us), log::duration(gain.stock_step_us),
      gain.is_loss ? "; so Simmer stood aside" : "");
}

std::int64_t sum_of(const Amounts& amounts) {
  const auto values = amounts | std::views::values;
  return std::accumulate(values.begin(), values.end(), std::int64_t{0});
}

std::vector<std::string> largest_first(const Amounts& amounts) {
  const auto keys = amounts | std::views::keys;
  std::vector<std::string> names(keys.begin(), keys.end());
  std::ranges::stable_sort(names, std::greater{}, [&](auto& name) { return amounts.at(name); });
  return names;
}

/// "mm, add, sum and 4 more".
std::string leading_names(const Amounts& amounts) {
  const std::vector<std::string> names = largest_first(amounts);
  if (names.size() <= kMostNames) {
    return fmt::format("{}", fmt::join(names, ", "));
  }
  return fmt::format("{} and {} more", fmt::join(names.begin(), names.begin() + kMostNames, ", "),
                     names.size() - kMostNames);
}

void add_savings(Lines& lines, const Totals& totals) {
  Amounts saved_ns;
  for (const auto& [name, op] : totals.ops) {
    if (op.replaced_calls > 0) {
      saved_ns[name] = sum_of(op.saved_ns_by_implementation);
    }
  }
  std::vector<std::string> names = largest_first(saved_ns);
  names.resize(std::min(names.size(), kMostOps));
  std::size_t width = 0;
  for (const std::string& name : names) {
    width = std::max(width, name.size());
  }
  for (const std::string& name : names) {
    const Totals::OfOp& op = totals.ops.at(name);
    lines.push_back(fmt::format("  {:>8}  {:<{}}  {} of {} by {}",
                                log::duration_ns(saved_ns.extract(name).mapped()), name, width,
                                op.replaced_calls, count_text(op.calls, "call"),
                                leading_names(op.saved_ns_by_implementation)));
  }
  if (!saved_ns.empty()) {
    lines.push_back(
        fmt::format("  {:>8}  {}", log::duration_ns(sum_of(saved_ns)), leading_names(saved_ns)));
  }
}

void add_rejections(Lines& lines, std::int64_t count, const Totals& totals) {
  if (count == 0) {
    lines.emplace_back("rejected no candidate");
    return;
  }
  lines.push_back(fmt::format("rejected {}{}:", count_text(count, "candidate"),
                              totals.rejections.size() > kMostRejections ? ", among them" : ""));
  for (const auto& [names, reason] : totals.rejections | std::views::take(kMostRejections)) {
    lines.push_back(
        fmt::format("  {} for {}: {}", names.second, names.first, cache::printable(reason)));
  }
}

double seconds(std::int64_t ns) { return static_cast<double>(ns) / 1e9; }

}  // namespace

std::string summary_of(const tuner::Counters& counters, const Totals& totals,
                       const std::string& fusion_obstacle) {
  const auto calls = counters.calls();
  const std::string length = log::duration(totals.elapsed_us);
  Lines lines;
  if (!counters.has_left_stock()) {
    lines.push_back("stock served every call in a run of " + length);
  } else {
    lines.push_back(gain_line(counters.measurement()));
    lines.push_back(
        fmt::format("saved an estimated {}{} in a run of {}:", log::duration_ns(calls.saved_ns),
                    totals.uses_gpu ? " of the GPU's time" : "", length));
    add_savings(lines, totals);
  }
  lines.push_back(fmt::format("tuning cost {}; of {}, {} tuned in this run and {} from the cache",
                              log::duration_ns(counters.spent_ns.get()),
                              count_text(counters.cases_seen.get(), "case"),
                              counters.cases_tuned.get(), counters.cases_from_cache.get()));
  if (totals.uses_gpu && !fusion_obstacle.empty()) {
    lines.push_back("no ops were fused: " + cache::printable(fusion_obstacle));
  }
  if (calls.unvalidated > 0) {
    lines.push_back(count_text(calls.unvalidated, "call") +
                    " ran a predicted or forced choice that was not validated on that very case");
  }
  add_rejections(lines, counters.rejected.get(), totals);
  if (!totals.on_stock.empty()) {
    lines.emplace_back("stayed on stock:");
  }
  for (const auto& [reason, share] : totals.on_stock) {
    lines.push_back(fmt::format("  {} of {}: {}", count_text(share.cases, "case"),
                                leading_names(share.calls_by_op), text_of(reason)));
  }
  lines.emplace_back("for each case: `simmer explain`, or `simmer report -o report.html`");
  return fmt::format("{}", fmt::join(lines, "\n"));
}

cache::Readings readings_of(const tuner::Counters& counters, bool tuning_idle, bool may_fuse) {
  auto calls = counters.calls();
  const std::optional<tuner::Gain> gain = counters.measurement().gain;
  return {.active = true,
          .measured_speedup = gain ? gain->speedup() : 0,
          .measured_speedup_uncertainty = gain ? gain->uncertainty : 0,
          .measurements = counters.measurements.get(),
          .sampled_steps = counters.sampled_steps.get(),
          .served_default = calls.served_by(tuner::Evidence::kNone),
          .served_predicted = calls.served_by(tuner::Evidence::kPredicted),
          .served_measured = calls.served_by(tuner::Evidence::kMeasured),
          .replaced_calls = calls.replaced,
          .fused_calls = counters.fused_calls.get(),
          .unvalidated_calls = calls.unvalidated,
          .cases_seen = counters.cases_seen.get(),
          .cases_tuned = counters.cases_tuned.get(),
          .cases_from_cache = counters.cases_from_cache.get(),
          .trials = counters.trials.get(),
          .reviews = counters.reviews.get(),
          .demoted = counters.demoted.get(),
          .rejected = counters.rejected.get(),
          .troubles = counters.troubles.get(),
          .estimated_seconds_saved = seconds(calls.saved_ns),
          .tuning_seconds = seconds(counters.spent_ns.get()),
          .tuning_idle = tuning_idle,
          .may_fuse = may_fuse};
}

std::string stats_json(const cache::Readings& readings) {
  nlohmann::ordered_json stats;
  readings.for_each([&](const char* name, auto value) {
    stats[nlohmann::ordered_json::json_pointer(std::string("/") + name)] = value;
  });
  return stats.dump(2);
}

}  // namespace simmer::runtime
