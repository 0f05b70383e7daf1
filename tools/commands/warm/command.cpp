#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <iterator>
#include <memory>
#include <stdexcept>

#include "cache/format/line.h"
#include "cache/store.h"
#include "tools/cli/process.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/forwarded.h"
#include "tools/commands/helper.h"
#include "tools/commands/warm/warm.h"
#include "tuner/stats/log.h"

namespace simmer::warm {
namespace {

int number_in(const char* name, int absent) {
  const std::string text = cli::variable(name);
  if (text.empty()) {
    return absent;
  }
  const char* const end = text.data() + text.size();
  int number = -1;
  if (std::from_chars(text.data(), end, number).ptr != end || number < 0) {
    throw std::invalid_argument(fmt::format("{}={} is not a count", name, text));
  }
  return number;
}

cli::Action define(CLI::App& command) {
  const auto options = std::make_shared<Options>();
  command
      .add_option("BUNDLE", options->sources,
                  "Bundles or cache folders; default: the caches in use")
      ->check(CLI::ExistingPath);
  CLI::Option* const device =
      command.add_option("--device", options->device, "Default: the GPU, where there is one")
          ->check(CLI::IsMember({"cuda", "cpu"}));
  command.add_option("--timeout", options->timeout_s, "Seconds after which a case counts as hung")
      ->check(CLI::Range(1, 86400))
      ->capture_default_str();
  const CLI::Option* const only_compiles =
      command.add_flag("--compile-only")
          ->description("Only compile the kernels that the records name; needs no GPU")
          ->excludes(device);
  const CLI::Option* const child = command.add_flag("--child")->group("");
  return [=](const cli::CommandLine& /*line*/) {
    helper::follow_log_setting();
    if (only_compiles->count() > 0) {
      return compile_only(*options);
    }
    helper::load_plugins();
    options->device =
        c10::DeviceTypeName(helper::device_type(options->device), /*lower_case=*/true);
    return child->count() > 0 ? work(*options) : supervise(*options);
  };
}

const cli::Subcommand kWarm("warm", command::kForwarded.at("warm"), define);

}  // namespace

Share Share::from_environment() {
  const Share share{number_in("RANK", -1), number_in("WORLD_SIZE", 1), number_in("LOCAL_RANK", 0)};
  if (share.rank < 0) {
    return {.local_rank = share.local_rank};
  }
  if (share.rank >= share.ranks) {
    throw std::invalid_argument(
        fmt::format("RANK={} is not below WORLD_SIZE={}", share.rank, share.ranks));
  }
  return share;
}

bool Share::holds(std::string_view case_line) const {
  return std::stoll(cache::checksum(case_line), nullptr, 16) % ranks == rank;
}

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
