#pragma once

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>

/// Every variable that a user may set. The shim includes this file too, so nothing in it may need
/// the C++ library at run time.
namespace simmer::cache {

enum class Option : std::uint8_t {
  kMode,
  kNumerics,
  kPredict,
  kBudget,
  kDevices,
  kCacheDir,
  kCachePath,
  kCacheLimit,
  kForce,
  kPlugins,
  kFuse,
  kLog,
  kStats,
  kPython
};

struct OptionSpec {
  Option option;
  const char* name;
  /// For an option that is one word of a few, in the order of the enum or bool that holds it.
  std::array<const char*, 4> choices{};
  /// The choices that 0, off, false, no and their opposites stand for, if any do.
  const char* off = nullptr;
  const char* on = nullptr;
  /// What stands in for a bad value, where the default might be what the user meant to rule out.
  const char* fallback = nullptr;
};

inline constexpr auto kOptions = std::to_array<OptionSpec>({
    {Option::kMode, "SIMMER_MODE", {"tune", "frozen", "off"}, "off", "tune", /*fallback=*/"off"},
    {Option::kNumerics, "SIMMER_NUMERICS", {"close", "exact"}, {}, {}, /*fallback=*/"exact"},
    {Option::kPredict, "SIMMER_PREDICT", {"0", "1"}, "0", "1", /*fallback=*/"0"},
    {Option::kBudget, "SIMMER_BUDGET"},
    {Option::kDevices, "SIMMER_DEVICES"},
    {Option::kCacheDir, "SIMMER_CACHE_DIR"},
    {Option::kCachePath, "SIMMER_CACHE_PATH"},
    {Option::kCacheLimit, "SIMMER_CACHE_LIMIT"},
    {Option::kForce, "SIMMER_FORCE"},
    {Option::kPlugins, "SIMMER_PLUGINS"},
    {Option::kFuse, "SIMMER_FUSE", {"0", "1"}, "0", "1"},
    {Option::kLog, "SIMMER_LOG", {"quiet", "warn", "info", "debug"}, "quiet", "info"},
    {Option::kStats, "SIMMER_STATS"},
    {Option::kPython, "SIMMER_PYTHON"},
});

constexpr const OptionSpec& spec_of(Option option) {
  return *std::ranges::find(kOptions, option, &OptionSpec::option);
}

/// As it was typed. Null if it is not set.
inline const char* value_of(Option option) { return std::getenv(spec_of(option).name); }

/// Whether `typed` is `word`, in either case and with any blanks or quotes around it.
inline bool is_word(const char* typed, const char* word) {
  constexpr const char* kAround = " \t\r\n\"'";
  if (typed == nullptr || word == nullptr) {
    return false;
  }
  typed += std::strspn(typed, kAround);
  const std::size_t size = std::strcspn(typed, kAround);
  return size == std::strlen(word) && ::strncasecmp(typed, word, size) == 0 &&
         typed[size + std::strspn(typed + size, kAround)] == '\0';
}

/// Whether `typed` names that one of the option's choices, or is a switch that stands for it.
inline bool selects(Option option, const char* typed, const char* choice) {
  const auto is_typed = [&](const char* word) { return is_word(typed, word); };
  return is_typed(choice) ||
         (is_word(spec_of(option).off, choice) &&
          std::ranges::any_of(std::array{"0", "off", "false", "no"}, is_typed)) ||
         (is_word(spec_of(option).on, choice) &&
          std::ranges::any_of(std::array{"1", "on", "true", "yes"}, is_typed));
}

/// Whether SIMMER_LOG asks for no warnings.
inline bool is_quiet() { return selects(Option::kLog, value_of(Option::kLog), "quiet"); }

}  // namespace simmer::cache
