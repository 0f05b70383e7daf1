#include "tools/commands/try/openings.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>
#include <utility>

#include "cache/store.h"
#include "tools/cli/subcommand.h"
#include "tools/cli/table.h"

namespace simmer::command {

std::vector<Opening> openings_of(const std::string& op) {
  auto records = cache::Store(cache::locations_from_environment(), cli::complain).load();
  // A case has a record for each GPU and each torch. The latest stands for them all.
  std::ranges::stable_sort(records, std::greater{}, &cache::Record::time);
  std::set<std::pair<std::string, std::string>> seen;
  std::vector<Opening> openings;
  for (cache::Record& record : records) {
    const auto winner = std::ranges::find(record.findings, record.winner, cache::candidate_name);
    if (winner == record.findings.end() || (!op.empty() && record.op != op) ||
        !seen.emplace(record.op, record.case_text).second) {
      continue;
    }
    const double winner_us = winner->device_us;
    const double calls = record.calls_per_second > 0 ? record.calls_per_second : 1;
    const double left_us = calls * (winner_us - record.floor_us);
    if (record.floor_us > 0 && left_us > 0) {
      openings.push_back({std::move(record), winner_us, left_us});
    }
  }
  std::ranges::stable_sort(openings, std::greater{}, &Opening::left_us);
  return openings;
}

void print_openings(const std::vector<Opening>& openings, std::ostream& out) {
  constexpr int kMostRows = 10;
  constexpr auto kRight = cli::Table::Align::kRight;
  if (openings.empty()) {
    out << "No recorded case has time left to win. Run a job with `simmer run` to record some.\n";
    return;
  }
  cli::Table table({{"LEFT US/S", kRight},
                    {"NOW US", kRight},
                    {"CEILING US", kRight},
                    {"OP"},
                    {"WINNER"},
                    {"CASE"}});
  for (const auto& [record, winner_us, left_us] : openings | std::views::take(kMostRows)) {
    table.add({fmt::format("{:.0f}", left_us), fmt::format("{:.1f}", winner_us),
               fmt::format("{:.1f}", record.floor_us), record.op,
               record.winner.substr(0, record.winner.find(':')), record.case_text});
  }
  table.print(out);
  out << "\n`simmer try OP FILE` times your kernel on the first of that op's cases.\n";
}

}  // namespace simmer::command
