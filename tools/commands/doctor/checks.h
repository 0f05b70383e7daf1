#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "tools/commands/installation.h"

namespace simmer::doctor {

enum class Status : std::uint8_t {
  kOk,
  kWarning,  // may well be what the user wants
  kProblem,  // makes the command fail
};

NLOHMANN_JSON_SERIALIZE_ENUM(Status, {{Status::kOk, "ok"},
                                      {Status::kWarning, "warning"},
                                      {Status::kProblem, "problem"}})

/// One line of the report.
struct Check {
  std::string topic;
  std::string fact;
  Status status = Status::kOk;
  std::string remedy;  // for all but kOk
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Check, topic, fact, status, remedy)

using Checks = std::vector<Check>;

/// Paths and variables need not be UTF-8.
inline std::string json_of(const Checks& checks) {
  return nlohmann::json(checks).dump(2, ' ', /*ensure_ascii=*/true,
                                     nlohmann::json::error_handler_t::replace);
}

/// Begins the helper's line before each kernel, so that a crash has a culprit.
inline constexpr std::string_view kRunning = "running ";

// The checks that need no torch in this process.

/// Each location of the cache: what it holds, and whether jobs can use it.
void check_cache(Checks& checks);

/// For a program of Simmer's that has failed: torch is to blame only if it fails by itself too.
std::string remedy_for_crash(const command::Core& core);

/// Each runs a small job under `simmer run`.
void check_libtorch_call(Checks& checks, const command::Core& core);
/// With an empty `python` it takes the one on PATH, which then need not have torch.
void check_python_call(Checks& checks, const std::string& python);

inline Check problem_of(const command::Obstacle& obstacle) {
  return {obstacle.culprit() == command::Obstacle::Culprit::kSimmer ? "simmer" : "torch",
          obstacle.what(), Status::kProblem, obstacle.remedy()};
}

}  // namespace simmer::doctor
