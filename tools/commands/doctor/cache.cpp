#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "cache/environment.h"
#include "cache/store.h"
#include "cache/text.h"
#include "tools/commands/doctor/checks.h"

namespace simmer::doctor {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Empty if a job could write there. Creates nothing.
std::string why_unwritable(fs::path folder) {
  while (!is_there(folder) && folder.has_relative_path()) {
    folder = folder.parent_path();
  }
  std::error_code error;
  if (!fs::is_directory(folder, error)) {
    return folder.string() + " is not a folder";
  }
  if (::access(folder.c_str(), W_OK | X_OK) != 0) {
    return std::strerror(errno);
  }
  return fs::space(folder, error).available == 0 ? "its disk is full" : "";
}

void check_contents(Checks& checks, const fs::path& location, const std::string& role) {
  Checks troubles;
  cache::Store store({.read_only = {location}}, [&](const std::string& trouble) {
    troubles.push_back({"cache", trouble, Status::kWarning,
                        "`simmer cache verify` names each fault; the sound records still serve"});
  });
  const std::size_t count = store.load().size();
  checks.push_back(
      {"cache", location.string() + " (" + role + ") holds " + cache::count_text(count)});
  checks.insert(checks.end(), troubles.begin(), troubles.end());
}

/// Jobs that keep nothing have no need of a writable cache.
bool jobs_write() {
  const char* const mode = cache::value_of(cache::Option::kMode);
  return cache::unquoted(mode).empty() || cache::selects(cache::Option::kMode, mode, "tune");
}

void check_writable(Checks& checks, const fs::path& folder) {
  const std::string why = folder.empty() ? "there is no home folder" : why_unwritable(folder);
  if (!why.empty() && jobs_write()) {
    checks.push_back({"cache",
                      "jobs cannot keep their results" +
                          (folder.empty() ? "" : " in " + folder.string()) + ": " + why,
                      Status::kProblem,
                      "set SIMMER_CACHE_DIR to a writable folder, or SIMMER_MODE to frozen"});
  }
  if (is_there(folder)) {
    check_contents(checks, folder, why.empty() ? "writable" : "not writable");
  } else if (why.empty()) {
    checks.push_back({"cache", folder.string() + " (writable) does not exist yet"});
  }
}

}  // namespace

void check_cache(Checks& checks) {
  const cache::Locations locations = cache::locations_from_environment();
  check_writable(checks, locations.writable);
  for (const fs::path& location : locations.read_only) {
    if (is_there(location)) {
      check_contents(checks, location, "read-only");
    } else {
      checks.push_back({"cache", location.string() + " (read-only) does not exist",
                        Status::kProblem, "put it there, or take it out of SIMMER_CACHE_PATH"});
    }
  }
}

}  // namespace simmer::doctor
