#include "tools/warm/sources.h"

#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <stdexcept>

#include "cache/store.h"
#include "tuner/stats/log.h"

namespace simmer::warm {

std::vector<cache::Record> read_sources(const std::vector<std::string>& sources) {
  if (sources.empty()) {
    return cache::Store(cache::locations_from_environment(), log::warn).load_with_untuned();
  }
  std::vector<cache::Record> all;
  for (const std::string& source : sources) {
    auto records = cache::Store({.read_only = {source}}, log::warn).load_with_untuned();
    if (records.empty()) {
      throw std::runtime_error(source + " holds no record; `simmer cache export` makes a bundle");
    }
    std::ranges::move(records, std::back_inserter(all));
  }
  return all;
}

std::filesystem::path writable_cache() {
  std::filesystem::path folder = cache::locations_from_environment().writable;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error || ::access(folder.c_str(), W_OK) != 0) {
    throw std::runtime_error("cannot write to the cache '" + folder.string() +
                             "'; set SIMMER_CACHE_DIR to a folder that you can write to");
  }
  return folder;
}

}  // namespace simmer::warm
