#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <memory>
#include <span>

#include "cache/locations.h"
#include "cache/text.h"
#include "cache/upkeep/compaction.h"
#include "cache/upkeep/verification.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/forwarded.h"
#include "tuner/history/record_index.h"
#include "tuner/history/record_status.h"

namespace simmer::command {
namespace {

namespace fs = std::filesystem;
using Kind = tuner::RecordStatus::Kind;
using Counts = std::map<std::string, std::size_t>;

void print(const std::string& heading, const Counts& counts) {
  if (!counts.empty()) {
    std::cout << heading << '\n' << cache::tally_text(counts);
  }
}

std::vector<fs::path> locations_in_use() {
  cache::Locations locations = cache::locations_from_environment();
  if (fs::exists(locations.writable)) {
    locations.read_only.push_back(locations.writable);
  }
  return locations.read_only;
}

int verify(const std::vector<std::string>& names) {
  const std::vector<cache::Gpu> here = tuner::local_gpus();
  // Being for another GPU or for a job's own kernels is no fault.
  const auto why_stale = [&](const cache::Record& record) {
    const auto gpu = std::ranges::find(here, record.gpu);
    const tuner::RecordStatus status =
        tuner::status_of(record, Registry::built_in(), std::span(gpu, gpu == here.end() ? 0 : 1));
    return status.kind == Kind::kUntuned || status.needs_additions ? "" : status.why;
  };
  cache::FileSystem file_system;
  const cache::Verification found = cache::verify(
      file_system,
      names.empty() ? locations_in_use() : std::vector<fs::path>(names.begin(), names.end()),
      why_stale, std::cout);
  std::size_t sound = 0;
  for (const auto& [kind, count] : found.sound) {
    sound += count;
  }
  std::cout << sound << " sound, " << found.stale << " stale, " << found.damaged << " damaged"
            << (found.unreadable > 0 ? ", " + cache::count_text(found.unreadable, "unreadable file")
                                     : "")
            << '\n'
            << cache::tally_text(found.sound);
  return found.damaged + found.unreadable > 0 ? 1 : 0;
}

struct PruneOptions {
  bool drops_others = false;
  bool is_dry_run = false;
};

/// Decides which records stay, and counts them.
class Sieve {
 public:
  explicit Sieve(bool drops_others) : drops_others_(drops_others) {}

  bool keeps(const cache::Record& record) {
    const Kind kind = tuner::status_of(record, registry_, here_).kind;
    if (kind == Kind::kUsable || kind == Kind::kUntuned) {
      return true;
    }
    const bool is_elsewhere = kind == Kind::kOtherGpu || kind == Kind::kOtherTorch;
    if (!is_elsewhere && has_standing_rejection(record)) {
      return true;
    }
    if (is_elsewhere || !is_built_in(record)) {
      ++others[cache::kind_of(record) + (is_elsewhere ? "" : ", a program's own " + record.op)];
      return !drops_others_;
    }
    ++stale[record.op + " on " + cache::kind_of(record)];
    return false;
  }

  Counts stale;
  Counts others;

 private:
  /// A job may register ops and implementations that this program has never seen.
  bool is_built_in(const cache::Record& record) const {
    const Op* const op = registry_.find_op(record.op);
    if (op == nullptr) {
      return false;
    }
    const auto known = registry_.implementations(*op);
    return std::ranges::all_of(record.findings, [&](const cache::Finding& finding) {
      return finding.implementation == tuner::kStock ||
             std::ranges::count(known, finding.implementation, &Implementation::name) > 0;
    });
  }

  bool has_standing_rejection(const cache::Record& record) const {
    const Op* const op = registry_.find_op(record.op);
    return op != nullptr && std::ranges::any_of(record.findings, [&](const cache::Finding& each) {
             return each.verdict == cache::Verdict::kRejected && index_.is_current(*op, each);
           });
  }

  bool drops_others_;
  const Registry& registry_ = Registry::built_in();
  tuner::RecordIndex index_{registry_};
  std::vector<cache::Gpu> here_ = tuner::local_gpus();
};

int prune(const PruneOptions& options) {
  const cache::Locations locations = cache::locations_from_environment();
  const fs::path& folder = cache::writable_folder(locations);
  Sieve sieve(options.drops_others);
  cache::FileSystem file_system;
  cache::Compaction done;
  try {
    done = cache::compact(file_system, folder,
                          {.most_bytes = locations.limit_bytes,
                           .keeps = [&](const cache::Record& each) { return sieve.keeps(each); },
                           .is_dry_run = options.is_dry_run});
  } catch (const std::system_error& error) {
    throw std::runtime_error("cannot prune " + folder.string() + " (" + cache::cause_of(error) +
                             "); no record was lost");
  }
  const std::string dropped = options.is_dry_run ? "Would drop " : "Dropped ";
  std::cout << (options.is_dry_run ? "Would keep " : "Kept ") << cache::count_text(done.kept)
            << " in " << folder.string() << ": " << cache::size_text(done.bytes_after) << ", from "
            << cache::size_text(done.bytes_before) << '\n'
            << dropped << done.superseded << " superseded and " << done.damaged << " damaged\n";
  print(dropped + "as stale:", sieve.stale);
  print(options.drops_others ? dropped + "as not for this machine:"
                             : "Not for this machine, and kept unless you add --others:",
        sieve.others);
  if (done.evicted + done.evicted_kernels > 0) {
    std::cout << dropped << cache::count_text(done.evicted) << " and "
              << cache::count_text(done.evicted_kernels, "compiled kernel")
              << " to fit SIMMER_CACHE_LIMIT, " << cache::size_text(locations.limit_bytes) << '\n';
  }
  for (const std::string& file : done.left) {
    std::cout << "Left alone: " << cache::printable(file) << '\n';
  }
  return 0;
}

cli::Action define_verify(CLI::App& command) {
  const auto files = std::make_shared<std::vector<std::string>>();
  command.add_option("FILE", *files, "Bundles or folders; by default, all that a job would read");
  return [files](const cli::CommandLine& /*line*/) { return verify(*files); };
}

cli::Action define_prune(CLI::App& command) {
  const CLI::Option* others = command.add_flag("--others")
                                  ->description(
                                      "Also drop the records of other GPUs, other torch versions "
                                      "and unknown implementations");
  const CLI::Option* dry_run =
      command.add_flag("--dry-run")->description("Say what would go, and change nothing");
  return [=](const cli::CommandLine& /*line*/) {
    return prune({.drops_others = others->count() > 0, .is_dry_run = dry_run->count() > 0});
  };
}

const cli::Subcommand kVerify("cache verify", kForwarded.at("cache verify"), define_verify);
const cli::Subcommand kPrune("cache prune", kForwarded.at("cache prune"), define_prune);

}  // namespace
}  // namespace simmer::command
