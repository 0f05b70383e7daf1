#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <stdexcept>

#include "cache/format/record_json.h"
#include "cache/store.h"
#include "cache/text.h"
#include "tools/cli/subcommand.h"
#include "tools/cli/table.h"

namespace simmer::command {
namespace {

void print_json(const std::vector<cache::Record>& records) {
  std::cout << '[';
  const char* separator = "\n";
  for (const cache::Record& record : records) {
    std::cout << separator << cache::printable(cache::record_to_json(record), "\\u00");
    separator = ",\n";
  }
  std::cout << (records.empty() ? "]\n" : "\n]\n");
}

void print_table(const std::vector<cache::Record>& records) {
  // The case comes last, or one long case would widen every row.
  cli::Table table({{"DEVICE"}, {"TORCH"}, {"OP"}, {"SPEEDUP"}, {"WINNER"}, {"CASE"}});
  for (const cache::Record& record : records) {
    table.add({record.gpu.name, record.torch, record.op,
               cache::is_preview(record) ? "untimed" : fmt::format("{:.2f}x", record.speedup),
               record.winner, record.case_text});
  }
  table.print(std::cout);
}

int cache_list(bool as_json) {
  const cache::Locations locations = cache::locations_from_environment();
  cache::Store store(locations, cli::complain);
  const std::vector<cache::Record> records = store.load();
  if (as_json) {
    print_json(records);
  } else if (records.empty()) {
    std::cout << "No tuned cases in " << locations.writable
              << ". Run a job with: simmer run -- python train.py\n";
  } else {
    print_table(records);
  }
  if (!std::cout.flush()) {
    throw std::runtime_error("cannot write the list to standard output");
  }
  return 0;
}

cli::Action define_list(CLI::App& command) {
  const CLI::Option* json =
      command.add_flag("--json")->description("Print an array with one object per case");
  return [json](const cli::CommandLine& /*line*/) { return cache_list(json->count() > 0); };
}

const cli::Subcommand kCache("cache", "Inspect, ship and tidy the tuning results", nullptr);
const cli::Subcommand kList("cache list", "List the tuned cases", define_list);

}  // namespace
}  // namespace simmer::command
