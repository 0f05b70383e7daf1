#include "runtime/options.h"

#include <c10/util/StringUtil.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <utility>

#include "cache/environment.h"
#include "references/core/text.h"
#include "runtime/rank.h"
#include "tuner/choice/candidate.h"

namespace simmer::runtime {
namespace {

/// What a value should have been; empty if it was good and has been applied.
using Expected = std::optional<std::string>;

struct Variable {
  const char* name;
  std::function<Expected(std::string_view)> apply;
  /// What stands in for a bad value, where the default might be what the user meant to rule out.
  const char* fallback = nullptr;
};

/// `off` and `on` name the choices that 0, false, no and their opposites stand for, if any do.
template <typename T>
auto one_of(T& target, std::vector<std::pair<std::string, T>> choices, std::string_view off = {},
            std::string_view on = {}) {
  return [&target, choices = std::move(choices), off, on](std::string_view value) -> Expected {
    if (const std::optional<bool> is_on = cache::typed_switch(value)) {
      value = *is_on ? on : off;
    }
    std::vector<std::string> names;
    for (const auto& [name, meaning] : choices) {
      if (name == value) {
        target = meaning;
        return std::nullopt;
      }
      names.push_back(name);
    }
    return "one of " + c10::Join(", ", names);
  };
}

Expected set_budget(Options& options, std::string_view value) {
  value.remove_suffix(value.ends_with('%') ? 1 : 0);
  double percent = -1;
  const char* const end = std::from_chars(value.begin(), value.end(), percent).ptr;
  if (end == value.end() && percent >= 0 && percent <= 100) {
    options.tuner.budget_percent = percent;
    return std::nullopt;
  }
  return "a number from 0 to 100";
}

Expected set_devices(Options& options, std::string_view value) {
  const auto names = split(value, ',');
  const auto cuda = std::ranges::count(names, "cuda") + std::ranges::count(names, "gpu");
  const auto cpu = std::ranges::count(names, "cpu");
  if (names.empty() || cuda + cpu != std::ssize(names)) {
    return "cuda, cpu or cuda,cpu";
  }
  options.serve_cuda = cuda > 0;
  options.serve_cpu = cpu > 0;
  return std::nullopt;
}

/// A bad item does not undo the good ones: `op=stock` may be keeping a job alive.
Expected set_forced(Options& options, std::string_view value) {
  Expected expected;
  for (const auto item : split(value, ',')) {
    if (const auto [op, name] = split_once(item, '='); op.empty() || name.empty()) {
      expected = "op=implementation,...";
    } else {
      options.tuner.forced[std::string(op)] = name;
    }
  }
  return expected;
}

}  // namespace

Options read_options(const Environment& environment, const Registry& registry, bool has_gpu) {
  using log::Level;
  using tuner::Mode;
  Options options{.registry = &registry, .serve_cpu = !has_gpu};
  tuner::Settings& settings = options.tuner;
  const auto set_level = one_of(options.log_level,
                                {{"quiet", Level::kQuiet},
                                 {"warn", Level::kWarn},
                                 {"info", Level::kInfo},
                                 {"debug", Level::kDebug}},
                                "quiet", "info");
  const std::vector<Variable> variables{
      {"SIMMER_MODE",
       one_of(settings.mode,
              {{"tune", Mode::kTune}, {"frozen", Mode::kFrozen}, {"off", Mode::kOff}}, "off",
              "tune"),
       "off"},
      {"SIMMER_NUMERICS", one_of(settings.exact, {{"close", false}, {"exact", true}}), "exact"},
      {"SIMMER_PREDICT", one_of(settings.predict, {{"0", false}, {"1", true}}, "0", "1"), "0"},
      {"SIMMER_BUDGET", [&](auto value) { return set_budget(options, value); }},
      {"SIMMER_DEVICES", [&](auto value) { return set_devices(options, value); }},
      {"SIMMER_FORCE", [&](auto value) { return set_forced(options, value); }},
      {"SIMMER_LOG", [&](auto value) { return set_level(value == "warning" ? "warn" : value); }}};
  for (const auto& [name, apply, fallback] : variables) {
    const std::string words = cache::typed_words(environment(name));
    const Expected expected = words.empty() ? std::nullopt : apply(words);
    if (!expected) {
      continue;
    }
    if (fallback != nullptr) {
      apply(fallback);
    }
    options.complaints.push_back(
        c10::str(name, "=", environment(name), " is not valid; expected ", *expected, ". ",
                 fallback != nullptr ? c10::str(name, "=", fallback) : "The default", " applies."));
  }
  if (options.log_level == Level::kInfo && is_later_rank(environment)) {
    options.log_level = Level::kWarn;
  }
  options.stats_path = cache::typed_path(environment("SIMMER_STATS"));
  settings.ranks = ranks_in(environment);
  return options;
}

std::vector<std::string> Options::unknown_forced_names() const {
  std::vector<std::string> complaints;
  for (const auto& [op_name, name] : tuner.forced) {
    const Op* const op = registry->find_op(op_name);
    std::vector<std::string> valid;
    if (op == nullptr) {
      std::ranges::transform(registry->ops(), std::back_inserter(valid), &Op::name);
    } else {
      valid.emplace_back(tuner::kStock);
      std::ranges::transform(registry->implementations(*op), std::back_inserter(valid),
                             &Implementation::name);
    }
    if (op == nullptr || std::ranges::count(valid, name) == 0) {
      complaints.push_back(c10::str("SIMMER_FORCE=", op_name, "=", name, " is not valid; expected ",
                                    op == nullptr ? "as the op" : "for " + op_name, " one of ",
                                    c10::Join(", ", valid),
                                    ". The default applies unless the job adds that name."));
    }
  }
  return complaints;
}

bool machine_has_gpu() {
#ifdef SIMMER_CPU_ONLY
  return false;  // none that this torch could use
#endif
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) {
    return false;
  }
  return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;  // dxg: under WSL
}

}  // namespace simmer::runtime
