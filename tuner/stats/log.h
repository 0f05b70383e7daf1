#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

/// Messages for the user, on stderr. Thread-safe.
namespace simmer::log {

enum class Level : std::uint8_t { kQuiet, kWarn, kInfo, kDebug };

void set_level(Level level);
bool enabled(Level level);

/// At every level, for what ends the job.
void error(std::string_view message);
/// A warning is printed once, and after a few dozen different ones no more are.
void warn(const std::string& message);
void info(std::string_view message);
void debug(std::string_view message);

/// The first line of an exception's message, without torch's stack trace.
std::string summary(const std::exception& error);

/// Three significant digits, and no exponent for the thousands and millions.
std::string number(double value);
/// "850 us", "12.3 ms", "4.1 s".
std::string duration(double us);
inline std::string duration_ns(std::int64_t ns) { return duration(static_cast<double>(ns) / 1e3); }

}  // namespace simmer::log
