#include <fmt/chrono.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <ctime>
#include <iostream>
#include <memory>
#include <ranges>
#include <sstream>
#include <stdexcept>

#include "cache/control/summary_log.h"
#include "cache/io/deadline.h"
#include "cache/locations.h"
#include "cache/text.h"
#include "tools/cli/subcommand.h"

namespace simmer::command::summary {
namespace {

void print(const cache::SavedSummary& saved) {
  // Up to the year 9999, since the file may come from anywhere.
  const std::time_t seconds = std::clamp<std::int64_t>(saved.written / 1000, 0, 253402300799);
  std::cout << cache::printable(fmt::format(
                   "{} (process {} on {}) {} {:%F %T} UTC{}", saved.program, saved.process,
                   saved.host, saved.has_ended ? "ended at" : "as of", fmt::gmtime(seconds),
                   saved.has_ended ? "" : "; it was killed, or runs on"))
            << '\n';
  std::istringstream lines(saved.text);
  for (std::string line; std::getline(lines, line);) {
    std::cout << "  " << cache::printable(line) << '\n';
  }
}

int show(int count) {
  const cache::Locations locations = cache::locations_from_environment();
  const std::filesystem::path& folder = cache::writable_folder(locations);
  std::vector<cache::SavedSummary> all;
  try {
    all = cache::SummaryLog(*cache::with_deadline(), folder).load();
  } catch (const std::system_error& error) {
    throw std::runtime_error("cannot read the summaries in " + folder.string() + ": " +
                             cache::cause_of(error));
  }
  if (all.empty()) {
    throw std::runtime_error("no job has left a summary in " + folder.string() +
                             "; one does so in tune mode, once it has called an op");
  }
  for (const cache::SavedSummary& saved : all | std::views::take(count)) {
    std::cout << (&saved == all.data() ? "" : "\n");
    print(saved);
  }
  return 0;
}

cli::Action define(CLI::App& command) {
  const auto count = std::make_shared<int>(1);
  command.add_option("-n,--last", *count, "How many jobs to show, the latest first (1)")
      ->check(CLI::Range(1, static_cast<int>(cache::SummaryLog::kMostFiles)));
  return [count](const cli::CommandLine& /*line*/) { return show(*count); };
}

const cli::Subcommand kSummary("summary", "Show what Simmer did for the latest job", define);

}  // namespace
}  // namespace simmer::command::summary
