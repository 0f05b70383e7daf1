#include <CLI/CLI.hpp>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <memory>
#include <string_view>
#include <system_error>

#include "cache/io/deadline.h"
#include "cache/store.h"
#include "cache/text.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/report/data.h"

namespace simmer::report {
namespace {

constexpr const char* kMarkup =
#include "tools/commands/report/page/page.html.inc"
    ;
constexpr const char* kStyle =
#include "tools/commands/report/page/page.css.inc"
    ;
constexpr const char* kLibraryLicence =
#include "tools/commands/report/third_party/LICENSE.txt.inc"
    ;
constexpr const char* kLibrary =
#include "tools/commands/report/third_party/chart.min.js.inc"
    ;
// One script, in which each file sees the names of those before it.
constexpr const char* kScript =
#include "tools/commands/report/page/text.js.inc"
//
#include "tools/commands/report/page/cases.js.inc"
//
#include "tools/commands/report/page/shape_grid.js.inc"
//
#include "tools/commands/report/page/speed_chart.js.inc"
//
#include "tools/commands/report/page/page.js.inc"
    ;

void write_page(const std::string& path, const std::string& data) {
  std::ofstream file(path);
  file << kMarkup << "<style>\n" << kStyle << "</style>\n";
  file << R"(<script id="data" type="application/json">)" << data << "</script>\n";
  file << "<script>\n/*\n" << kLibraryLicence << "*/\n" << kLibrary << "</script>\n";
  file << "<script type=\"module\">\n" << kScript << "</script>\n";
  file.close();
  if (!file) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
}

std::vector<cache::SavedSummary> jobs_of(const cache::Locations& locations) try {
  return locations.writable.empty()
             ? std::vector<cache::SavedSummary>()
             : cache::SummaryLog(*cache::with_deadline(), locations.writable).load();
} catch (const std::system_error& error) {
  cli::complain("the report lacks its jobs: " + cache::cause_of(error));
  return {};
}

int write_report(const std::string& path) {
  const cache::Locations locations = cache::locations_from_environment();
  const std::vector<cache::Record> records = cache::Store(locations, cli::complain).load();
  write_page(path, page_data(records, jobs_of(locations)));
  std::cout << "Wrote " << path << " with " << records.size() << " tuned case"
            << (records.size() == 1 ? "" : "s") << ".\n";
  if (records.empty()) {
    std::cout << "Run a job with `simmer run -- python train.py` to fill " << locations.writable
              << ".\n";
  }
  return 0;
}

cli::Action define(CLI::App& command) {
  const auto path = std::make_shared<std::string>("simmer-report.html");
  command.add_option("-o,--output", *path, "The file to write")->capture_default_str();
  command.footer("For another machine's results: SIMMER_CACHE_PATH=BUNDLE simmer report");
  return [path](const cli::CommandLine& /*line*/) { return write_report(*path); };
}

const cli::Subcommand kReport("report", "Draw the tuning results into one HTML file", define);

}  // namespace
}  // namespace simmer::report
