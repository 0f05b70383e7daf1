#include "runtime/stats.h"

#include <c10/util/StringUtil.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "tuner/stats/log.h"

namespace simmer::runtime {
namespace {

double seconds(std::int64_t ns) { return static_cast<double>(ns) / 1e9; }

}  // namespace

std::string stats_json(const tuner::Counters& counters, bool tuning_idle) {
  auto calls = counters.calls();
  const std::int64_t by_default = calls.served_by(tuner::Evidence::kNone);
  const std::int64_t predicted = calls.served_by(tuner::Evidence::kPredicted);
  const std::int64_t measured = calls.served_by(tuner::Evidence::kMeasured);
  const nlohmann::ordered_json stats{
      {"calls", by_default + predicted + measured},
      {"served", {{"default", by_default}, {"predicted", predicted}, {"measured", measured}}},
      {"replaced_calls", calls.replaced},
      {"unvalidated_calls", calls.unvalidated},
      {"cases_seen", counters.cases_seen.get()},
      {"cases_tuned", counters.cases_tuned.get()},
      {"cases_from_cache", counters.cases_from_cache.get()},
      {"trials", counters.trials.get()},
      {"reviews", counters.reviews.get()},
      {"demoted", counters.demoted.get()},
      {"rejected", counters.rejected.get()},
      {"troubles", counters.troubles.get()},
      {"estimated_seconds_saved", seconds(calls.saved_ns)},
      {"tuning_seconds", seconds(counters.spent_ns.get())},
      {"tuning_idle", tuning_idle}};
  return stats.dump(2);
}

void write_stats(std::string path, const std::string& json,
                 std::optional<std::filesystem::file_time_type> unless_written_since) {
  c10::ReplaceAll(path, "%p", std::to_string(getpid()));
  std::error_code reported_below;
  if (unless_written_since &&
      std::filesystem::last_write_time(path, reported_below) >= *unless_written_since) {
    return;
  }
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), reported_below);
  std::ofstream file(path);
  file << json << '\n';
  file.close();
  if (!file) {
    log::warn("cannot write SIMMER_STATS to " + path + ": " +
              std::generic_category().message(errno));
  }
}

}  // namespace simmer::runtime
