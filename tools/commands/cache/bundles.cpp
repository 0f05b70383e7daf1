#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "cache/text.h"
#include "cache/upkeep/bundle.h"
#include "tools/cli/subcommand.h"

namespace simmer::command {
namespace {

namespace fs = std::filesystem;

std::size_t total_of(const cache::Transfer& transfer) {
  return std::accumulate(transfer.records.begin(), transfer.records.end(), std::size_t{0},
                         [](std::size_t sum, const auto& kind) { return sum + kind.second; });
}

void name_skipped(const cache::Transfer& transfer) {
  if (transfer.skipped > 0) {
    cli::complain("left out " + cache::count_text(transfer.skipped, "line") + ", the first at " +
                  transfer.first_skipped + "; `simmer cache verify` names them all");
  }
}

int export_cache(const fs::path& bundle) {
  // The bundle takes the name by a rename, which would replace a device or a link itself.
  if (bundle == "-" || !bundle.has_filename() ||
      (fs::exists(bundle) && !fs::is_regular_file(bundle))) {
    throw std::runtime_error("cannot write " + bundle.string() + ": a bundle is a regular file");
  }
  cache::FileSystem file_system;
  const cache::Transfer transfer = cache::export_bundle(
      file_system, cache::locations_from_environment(), fs::weakly_canonical(bundle));
  std::cout << "Wrote " << cache::count_text(total_of(transfer)) << " to " << bundle.string()
            << '\n'
            << cache::tally_text(transfer.records);
  name_skipped(transfer);
  if (transfer.records.empty()) {
    cli::complain("the bundle is empty; is SIMMER_CACHE_DIR the one that the job used?");
  }
  return 0;
}

int import_into_cache(const std::vector<std::string>& names) {
  const std::vector<fs::path> bundles(names.begin(), names.end());
  const cache::Locations locations = cache::locations_from_environment();
  cache::FileSystem file_system;
  const cache::Transfer transfer = cache::import_bundles(file_system, locations, bundles);
  std::cout << "Read " << cache::count_text(total_of(transfer)) << ", " << transfer.added
            << " of them new to " << locations.writable.string() << '\n'
            << cache::tally_text(transfer.records);
  name_skipped(transfer);
  if (transfer.records.empty()) {
    cli::complain("there was no record to import; did the export or the copy fail?");
  }
  return transfer.skipped > 0 ? 1 : 0;
}

cli::Action define_export(CLI::App& command) {
  const CLI::Option* file = command.add_option("FILE")->description("The bundle")->required();
  return [file](const cli::CommandLine& /*line*/) { return export_cache(file->results().at(0)); };
}

cli::Action define_import(CLI::App& command) {
  const auto files = std::make_shared<std::vector<std::string>>();
  command.add_option("FILE", *files, "Bundles, or the folders of other caches")->required();
  return [files](const cli::CommandLine& /*line*/) { return import_into_cache(*files); };
}

const cli::Subcommand kExport("cache export", "Write all records into one file", define_export);
const cli::Subcommand kImport("cache import", "Merge bundles into the cache", define_import);

}  // namespace
}  // namespace simmer::command
