#include "runtime/summary.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <ranges>
#include <sstream>
#include <string_view>
#include <vector>

#include "cache/text.h"
#include "tuner/stats/phrases.h"

namespace simmer::runtime {
namespace {

using tuner::counted;
using tuner::duration_text;
using tuner::duration_text_ns;
using tuner::StockReason;
using tuner::Totals;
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

std::int64_t sum_of(const Amounts& amounts) {
  std::int64_t sum = 0;
  for (const auto& [name, amount] : amounts) {
    sum += amount;
  }
  return sum;
}

std::vector<std::string> largest_first(const Amounts& amounts) {
  std::vector<std::string> names;
  for (const auto& [name, amount] : amounts) {
    names.push_back(name);
  }
  std::ranges::stable_sort(names, std::greater{}, [&](auto& name) { return amounts.at(name); });
  return names;
}

/// "mm, add, sum and 4 more".
std::string leading_names(const Amounts& amounts) {
  const std::vector<std::string> names = largest_first(amounts);
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kMostNames); ++i) {
    text += (i == 0 ? "" : ", ") + names[i];
  }
  return names.size() <= kMostNames
             ? text
             : text + " and " + std::to_string(names.size() - kMostNames) + " more";
}

void write_savings(std::ostream& out, const Totals& totals) {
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
  const auto start_row = [&](std::int64_t ns) -> std::ostream& {
    return out << "\n  " << std::right << std::setw(8) << duration_text_ns(ns) << "  " << std::left;
  };
  for (const std::string& name : names) {
    const Totals::OfOp& op = totals.ops.at(name);
    start_row(saved_ns.extract(name).mapped())
        << std::setw(static_cast<int>(width)) << name << "  " << op.replaced_calls << " of "
        << counted(op.calls, "call") << " by " << leading_names(op.saved_ns_by_implementation);
  }
  if (!saved_ns.empty()) {
    start_row(sum_of(saved_ns)) << leading_names(saved_ns);
  }
  if (std::abs(totals.host_saved_us) >= tuner::kMillisecond) {
    out << "\nlaunches took the host an estimated " << duration_text(std::abs(totals.host_saved_us))
        << (totals.host_saved_us > 0 ? " less" : " more")
        << ", which counts only where the GPU waits for the host";
  }
}

void write_rejections(std::ostream& out, std::int64_t count, const Totals& totals) {
  if (count == 0) {
    out << "\nrejected no candidate";
    return;
  }
  out << "\nrejected " << counted(count, "candidate")
      << (totals.rejections.size() > kMostRejections ? ", among them:" : ":");
  for (const auto& [names, reason] : totals.rejections | std::views::take(kMostRejections)) {
    out << "\n  " << names.second << " for " << names.first << ": " << cache::printable(reason);
  }
}

void write_stock(std::ostream& out, const Totals& totals) {
  if (!totals.on_stock.empty()) {
    out << "\nstayed on stock:";
  }
  for (const auto& [reason, share] : totals.on_stock) {
    out << "\n  " << counted(share.cases, "case") << " of " << leading_names(share.calls_by_op)
        << ": " << text_of(reason);
  }
}

}  // namespace

std::string summary_of(const tuner::Counters& counters, const Totals& totals) {
  const auto calls = counters.calls();
  std::ostringstream out;
  if (calls.replaced == 0) {
    out << "stock served every call in a run of " << duration_text(totals.elapsed_us);
  } else {
    out << "saved an estimated " << duration_text_ns(calls.saved_ns)
        << (totals.uses_gpu ? " of the GPU's time" : "") << " in a run of "
        << duration_text(totals.elapsed_us) << ':';
    write_savings(out, totals);
  }
  out << "\ntuning cost " << duration_text_ns(counters.spent_ns.get()) << "; of "
      << counted(counters.cases_seen.get(), "case") << ", " << counters.cases_tuned.get()
      << " tuned in this run and " << counters.cases_from_cache.get() << " from the cache";
  if (calls.unvalidated > 0) {
    out << '\n'
        << counted(calls.unvalidated, "call")
        << " ran a predicted or forced choice that was not validated on that very case";
  }
  write_rejections(out, counters.rejected.get(), totals);
  write_stock(out, totals);
  out << "\nfor each case: `simmer explain`, or `simmer report -o report.html`";
  return out.str();
}

}  // namespace simmer::runtime
