#include "tuner/stats/log.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <mutex>
#include <set>

#include "cache/text.h"
#include "references/core/text.h"

namespace simmer::log {
namespace {

constexpr std::size_t kMostWarnings = 32;

std::atomic<Level> current_level = Level::kWarn;

void print(Level level, std::string_view message) {
  if (enabled(level)) {
    std::string lines;
    for (const std::string_view line : split(message, '\n')) {
      lines += "simmer: " + cache::printable(line) + "\n";
    }
    // One write, so that lines from several ranks do not mix.
    std::fputs(lines.c_str(), stderr);
  }
}

}  // namespace

void set_level(Level level) { current_level = level; }

bool enabled(Level level) { return level <= current_level; }

void error(std::string_view message) { print(Level::kQuiet, message); }

void warn(const std::string& message) {
  const std::string line = cache::printable(message);  // it may quote a record
  static std::mutex mutex;
  static auto* const seen = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  if (seen->size() < kMostWarnings && seen->insert(line).second) {
    print(Level::kWarn, line);
    if (seen->size() == kMostWarnings) {
      print(Level::kWarn, "further warnings are not shown");
    }
  }
}

void info(std::string_view message) { print(Level::kInfo, message); }

void debug(std::string_view message) { print(Level::kDebug, cache::printable(message)); }

std::string summary(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  const std::string_view text =
      from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
  return std::string(text.substr(0, text.find('\n')));
}

std::string number(double value) {
  const bool is_plain = std::abs(value) >= 100 && std::abs(value) < 1e9;
  return is_plain ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::string duration(double us) {
  if (std::abs(us) >= 1e6) {
    return number(us / 1e6) + " s";
  }
  return std::abs(us) >= 1e3 ? number(us / 1e3) + " ms" : number(us) + " us";
}

}  // namespace simmer::log
