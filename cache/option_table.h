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
  kMeasure,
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

enum class Value : std::uint8_t { kText, kPath, kPaths };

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
  Value value = Value::kText;
  /// For its flag of `simmer run`.
  const char* help = "";

  constexpr bool is_switch() const { return on != nullptr && choices[2] == nullptr; }
};

inline constexpr auto kOptions = std::to_array<OptionSpec>({
    {.option = Option::kMode,
     .name = "SIMMER_MODE",
     .choices = {"tune", "frozen", "off"},
     .off = "off",
     .on = "tune",
     .fallback = "off",
     .help = "Run trials, only follow the cache, or leave every call to stock"},
    {.option = Option::kNumerics,
     .name = "SIMMER_NUMERICS",
     .choices = {"close", "exact"},
     .fallback = "exact",
     .help = "Allow whatever passes validation, or only stock's bits"},
    {.option = Option::kPredict,
     .name = "SIMMER_PREDICT",
     .choices = {"0", "1"},
     .off = "0",
     .on = "1",
     .fallback = "0",
     .help = "Let predictions serve a case before its trial"},
    {.option = Option::kMeasure,
     .name = "SIMMER_MEASURE",
     .choices = {"0", "1"},
     .off = "0",
     .on = "1",
     .help = "Let stock serve a few steps, to measure the gain"},
    {.option = Option::kBudget,
     .name = "SIMMER_BUDGET",
     .help = "The percent of the job's time that tuning may cost"},
    {.option = Option::kDevices, .name = "SIMMER_DEVICES", .help = "cuda, cpu or cuda,cpu"},
    {.option = Option::kCacheDir,
     .name = "SIMMER_CACHE_DIR",
     .value = Value::kPath,
     .help = "The cache to write to"},
    {.option = Option::kCachePath,
     .name = "SIMMER_CACHE_PATH",
     .value = Value::kPaths,
     .help = "Caches or bundles that are only read"},
    {.option = Option::kCacheLimit,
     .name = "SIMMER_CACHE_LIMIT",
     .help = "The cache's size, as in 512M"},
    {.option = Option::kForce,
     .name = "SIMMER_FORCE",
     .help = "op=implementation,... that must serve"},
    {.option = Option::kPlugins,
     .name = "SIMMER_PLUGINS",
     .value = Value::kPaths,
     .help = "Files that add ops and implementations"},
    {.option = Option::kFuse,
     .name = "SIMMER_FUSE",
     .choices = {"0", "1"},
     .off = "0",
     .on = "1",
     .help = "Put fused ops into the transformers models that the job trains"},
    {.option = Option::kLog,
     .name = "SIMMER_LOG",
     .choices = {"quiet", "warn", "info", "debug"},
     .off = "quiet",
     .on = "info",
     .help = "What goes to stderr"},
    {.option = Option::kStats,
     .name = "SIMMER_STATS",
     .value = Value::kPath,
     .help = "A file for the counters; %p is the process id"},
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
