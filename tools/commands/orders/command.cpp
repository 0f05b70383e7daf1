// `simmer off`, `simmer on` and `simmer ban`.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <memory>
#include <stdexcept>

#include "cache/control/orders.h"
#include "cache/store.h"
#include "tools/cli/subcommand.h"

namespace simmer::command {
namespace {

using cache::Orders;

int change(const std::vector<std::string>& orders, bool lift) {
  const cache::Locations locations = cache::locations_from_environment();
  const std::filesystem::path& folder = cache::writable_folder(locations);
  const auto files = cache::with_deadline(std::make_shared<cache::FileSystem>());
  try {
    for (const std::string& order : orders) {
      (lift ? Orders::lift : Orders::give)(*files, folder, order);
    }
    const std::string standing = Orders::read(*files, folder).text();
    std::cout << "For the jobs of " << folder.string() << ", Simmer is " << standing << ".\n";
  } catch (const std::system_error& error) {
    throw std::runtime_error("cannot reach the orders in " + folder.string() + ": " +
                             cache::cause_of(error));
  }
  return 0;
}

/// A misspelt ban would otherwise seem to clear the implementation of the suspicion.
void warn_of_unknown(const std::vector<std::string>& bans) {
  std::set<std::string> unknown(bans.begin(), bans.end());
  cache::Store store(cache::locations_from_environment(), [](const std::string& /*trouble*/) {});
  for (const cache::Record& record : store.load()) {
    for (const cache::Finding& finding : record.findings) {
      unknown.erase(record.op + "=" + finding.implementation);
    }
  }
  for (const std::string& ban : unknown) {
    cli::complain("no record in the cache names " + ban +
                  "; compare its spelling with `simmer cache list`");
  }
}

template <bool kLift>
cli::Action define_switch(CLI::App& /*command*/) {
  return [](const cli::CommandLine&) { return change({std::string(Orders::kOff)}, kLift); };
}

cli::Action define_ban(CLI::App& command) {
  const auto bans = std::make_shared<std::vector<std::string>>();
  command.add_option("BAN", *bans, "OP=IMPLEMENTATION, as in mm=padded; none prints the orders")
      ->check([](const std::string& text) {
        return Orders::is_ban(text) ? std::string()
                                    : "expected an op and an implementation other than stock, "
                                      "as in mm=padded";
      });
  const CLI::Option* lift = command.add_flag("--lift")->description("Allow them again");
  return [bans, lift](const cli::CommandLine& /*line*/) {
    const int status = change(*bans, lift->count() > 0);
    if (!bans->empty() && lift->count() == 0) {
      warn_of_unknown(*bans);
    }
    return status;
  };
}

const cli::Subcommand kOff("off", "Put the cache's jobs on stock, running ones too",
                           define_switch<false>);
const cli::Subcommand kOn("on", "Undo `simmer off`", define_switch<true>);
const cli::Subcommand kBan("ban", "Keep an implementation from serving the cache's jobs",
                           define_ban);

}  // namespace
}  // namespace simmer::command
