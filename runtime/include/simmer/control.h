#pragma once

// Steering and inspecting Simmer. docs/api.md is the manual. Errors are c10::Error.

#include <c10/util/ScopeExit.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "detail/core.h"

namespace simmer {

/// While one lives, this thread's calls of some ops, and their backward passes, run the named
/// implementations or throw. "stock" is a name too. They nest.
class Force {
 public:
  Force(std::initializer_list<std::pair<std::string, std::string>> implementation_by_op) {
    c10::Dict<std::string, std::string> choices;
    bool is_all_stock = true;
    for (const auto& [op, implementation] : implementation_by_op) {
      choices.insert_or_assign(op, implementation);
      is_all_stock = is_all_stock && implementation == "stock";
    }
    if (detail::has_core() || !is_all_stock) {
      scope_ = detail::call_core("force", {choices}).toInt();
    }
  }
  Force(const std::string& op, const std::string& implementation)
      : Force{std::pair(op, implementation)} {}
  ~Force() {
    if (scope_ != 0) {
      detail::call_core("close", {scope_});
    }
  }
  Force(const Force&) = delete;
  Force& operator=(const Force&) = delete;

 private:
  std::int64_t scope_ = 0;
};

struct ImplementationInfo {
  std::string op;
  std::string name;
  std::string device;  // "cuda", "cpu" or "any"
  bool forward = false;
  bool backward = false;
  bool exact = false;
  bool deterministic = false;
  std::string unavailable;  // why it cannot run here; empty if it can
};

/// What became of one candidate on one case.
struct Outcome {
  std::string op;
  std::string case_text;
  std::string implementation;
  std::string configuration;
  std::string verdict;  // "passed", "failed" or "unsupported"
  std::string reason;
  double device_us = 0;  // 0 unless it was timed
  double host_us = 0;
};

/// Those of one op, or of all. Stock is not listed.
inline std::vector<ImplementationInfo> implementations(const std::string& op = "") {
  std::vector<ImplementationInfo> all;
  if (!detail::has_core()) {
    return all;
  }
  for (const c10::IValue& row : detail::call_core("implementations", {op}).toList().vec()) {
    const auto field = [&](const char* name) { return row.toGenericDict().at(name); };
    all.push_back({field("op").toStringRef(), field("name").toStringRef(),
                   field("device").toStringRef(), field("forward").toBool(),
                   field("backward").toBool(), field("exact").toBool(),
                   field("deterministic").toBool(), field("unavailable").toStringRef()});
  }
  return all;
}

namespace detail {

inline std::vector<Outcome> examine(const std::function<void()>& calls, bool timed) {
  const c10::IValue scope = call_core("record", {});
  const auto close = c10::make_scope_exit([&] { call_core("close", {scope}); });
  calls();
  std::vector<Outcome> all;
  for (const c10::IValue& row : call_core("examine", {scope, timed, "", ""}).toList().vec()) {
    const auto field = [&](const char* name) { return row.toGenericDict().at(name); };
    all.push_back({field("op").toStringRef(), field("case").toStringRef(),
                   field("implementation").toStringRef(), field("configuration").toStringRef(),
                   field("verdict").toStringRef(), field("reason").toStringRef(),
                   field("device_us").toDouble(), field("host_us").toDouble()});
  }
  return all;
}

}  // namespace detail

/// Runs `calls` once, then validates every implementation on each case that it made: on the very
/// operands, and on generated ones. Changes no choice and stores nothing.
inline std::vector<Outcome> validate(const std::function<void()>& calls) {
  return detail::examine(calls, false);
}

/// The same, and times stock and those that pass.
inline std::vector<Outcome> benchmark(const std::function<void()>& calls) {
  return detail::examine(calls, true);
}

/// Tunes every case met so far, whatever the budget. False if the time ran out first.
inline bool wait_until_idle(std::chrono::duration<double> timeout = std::chrono::hours(24)) {
  return !detail::has_core() || detail::call_core("settle", {timeout.count()}).toBool();
}

/// A counter of docs/settings.md, such as "trials" or "served/measured". 0 where Simmer is absent.
inline double counter(const std::string& name) {
  return detail::has_core() ? detail::call_core("counter", {name}).toDouble() : 0;
}

}  // namespace simmer
