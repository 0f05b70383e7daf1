#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include "cache/record_json.h"
#include "cache/store.h"
#include "tools/cli/subcommand.h"

namespace simmer::command {
namespace {

using Row = std::array<std::string, 6>;

void print_json(const std::vector<cache::Record>& records) {
  std::cout << '[';
  const char* separator = "\n";
  for (const cache::Record& record : records) {
    std::cout << separator << cache::record_to_json(record);
    separator = ",\n";
  }
  std::cout << (records.empty() ? "]\n" : "\n]\n");
}

Row row_of(const cache::Record& record) {
  std::ostringstream speedup;
  speedup << std::fixed << std::setprecision(2) << record.speedup << 'x';
  return {record.gpu.name, record.torch, record.op, speedup.str(), record.case_text, record.winner};
}

void print_table(const std::vector<cache::Record>& records) {
  std::vector<Row> rows = {{"DEVICE", "TORCH", "OP", "SPEEDUP", "CASE", "WINNER"}};
  std::ranges::transform(records, std::back_inserter(rows), row_of);

  // The last column is not padded.
  std::array<int, std::tuple_size_v<Row> - 1> widths{};
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      widths[column] = std::max(widths[column], static_cast<int>(row[column].size()));
    }
  }
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      std::cout << std::left << std::setw(widths[column]) << row[column] << "  ";
    }
    std::cout << row.back() << '\n';
  }
}

int cache_list(bool as_json) {
  const cache::Locations locations = cache::locations_from_environment();
  cache::Store store(
      locations, [](const std::string& trouble) { std::cerr << "simmer: " << trouble << '\n'; });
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

cli::Action define(CLI::App& command) {
  const CLI::Option* json =
      command.add_flag("--json")->description("Print an array with one object per case");
  return [json](const cli::CommandLine& /*line*/) { return cache_list(json->count() > 0); };
}

const cli::Subcommand kCache("cache", "Inspect the tuning results", nullptr);
const cli::Subcommand kList("cache list", "List the tuned cases", define);

}  // namespace
}  // namespace simmer::command
