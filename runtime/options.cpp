#include "runtime/options.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "cache/environment.h"
#include "references/core/given_name.h"
#include "references/core/text.h"
#include "tuner/choice/candidate.h"

namespace simmer::runtime {
namespace {

/// What a value should have been; empty if it was good and has been applied.
using Expected = std::optional<std::string>;

template <typename Choice>
Expected set_choice(Choice& target, const cache::OptionSpec& spec, const std::string& value) {
  const auto* const first = spec.choices.begin();
  const auto* const last = std::ranges::find(spec.choices, nullptr);
  for (const auto* choice = first; choice != last; ++choice) {
    if (cache::selects(spec.option, value.c_str(), *choice)) {
      target = static_cast<Choice>(choice - first);
      return std::nullopt;
    }
  }
  return fmt::format("one of {}", fmt::join(first, last, ", "));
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

Expected set_option(Options& options, const cache::OptionSpec& spec, const char* typed) {
  using enum cache::Option;
  const std::string words = cache::typed_words(typed);
  if (words.empty()) {
    return std::nullopt;
  }
  switch (spec.option) {
    case kMode:
      return set_choice(options.tuner.mode, spec, words);
    case kNumerics:
      return set_choice(options.tuner.exact, spec, words);
    case kPredict:
      return set_choice(options.tuner.predict, spec, words);
    case kMeasure:
      return set_choice(options.tuner.measure, spec, words);
    case kBudget:
      return set_budget(options, words);
    case kDevices:
      return set_devices(options, words);
    case kForce:
      return set_forced(options, words);
    case kFuse:
      return set_choice(options.fuse_models, spec, words);
    case kLog:
      return set_choice(options.log_level, spec, words == "warning" ? "warn" : words);
    case kStats:
      options.stats_path = cache::anchored(cache::typed_path(typed));
      break;
    // The cache, the plug-in loader and the command read their own.
    case kCacheDir:
    case kCachePath:
    case kCacheLimit:
    case kPlugins:
    case kPython:
      break;
  }
  return std::nullopt;
}

/// The variables in which a launcher tells a process its place.
struct Launcher {
  const char* rank;
  const char* ranks;
};

/// The innermost first. Slurm often starts torchrun or mpirun, and then its tasks are the nodes.
constexpr std::array kLaunchers{Launcher{"RANK", "WORLD_SIZE"},
                                Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                Launcher{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},  // MVAPICH
                                Launcher{"PMI_RANK", "PMI_SIZE"},  // MPICH and Intel MPI
                                Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

/// These variables are not ours, so a bad value counts as none and gets no complaint.
std::optional<int> count_in(const Environment& environment, const char* name) {
  const char* const value = environment(name);
  const std::string_view text = value == nullptr ? "" : value;
  int count = -1;
  const bool is_whole = std::from_chars(text.begin(), text.end(), count).ptr == text.end();
  return is_whole && count >= 0 ? std::optional(count) : std::nullopt;
}

int ranks_in(const Environment& environment) {
  for (const Launcher& launcher : kLaunchers) {
    if (const int ranks = count_in(environment, launcher.ranks).value_or(0); ranks > 0) {
      return ranks;
    }
  }
  return 1;
}

/// Whether a launcher has started this process as one of several ranks, and not as the first.
bool is_later_rank(const Environment& environment) {
  // Some launchers set no other, and each node has a local rank 0.
  if (count_in(environment, "LOCAL_RANK").value_or(0) > 0 && !count_in(environment, "RANK")) {
    return true;
  }
  for (const Launcher& launcher : kLaunchers) {
    if (const std::optional<int> rank = count_in(environment, launcher.rank)) {
      return *rank > 0;
    }
  }
  return false;
}

}  // namespace

Options read_options(const Environment& environment, const Registry& registry, bool has_gpu) {
  Options options{.registry = &registry, .serve_cpu = !has_gpu};
  for (const cache::OptionSpec& spec : cache::kOptions) {
    const char* const typed = environment(spec.name);
    if (const Expected expected = set_option(options, spec, typed)) {
      set_option(options, spec, spec.fallback);
      options.complaints.push_back(
          fmt::format("{}={} is not valid; expected {}. {} applies.", spec.name, typed, *expected,
                      spec.fallback != nullptr ? fmt::format("{}={}", spec.name, spec.fallback)
                                               : "The default"));
    }
  }
  if (options.log_level == log::Level::kInfo && is_later_rank(environment)) {
    options.log_level = log::Level::kWarn;
  }
  options.tuner.ranks = ranks_in(environment);
  return options;
}

Place place_in(const Environment& environment) {
  return {is_later_rank(environment), ranks_in(environment)};
}

std::vector<std::string> Options::unknown_forced_names() const {
  std::vector<std::string> complaints;
  for (const auto& [op_name, name] : tuner.forced) {
    const Op* const op = op_given(*registry, op_name);
    std::vector<std::string> valid;
    if (op == nullptr) {
      std::ranges::transform(registry->ops(), std::back_inserter(valid), &Op::name);
    } else {
      valid.emplace_back(tuner::kStock);
      std::ranges::transform(registry->implementations(*op), std::back_inserter(valid),
                             &Implementation::name);
    }
    if (op == nullptr || std::ranges::count(valid, name) == 0) {
      complaints.push_back(fmt::format(
          "SIMMER_FORCE={}={} is not valid; expected {} one of {}. "
          "The default applies unless the job adds that name.",
          op_name, name, op == nullptr ? "as the op" : "for " + op_name, fmt::join(valid, ", ")));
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
