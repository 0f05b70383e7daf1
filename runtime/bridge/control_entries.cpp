// The core's side of simmer/control.h and of the Python package's controls.

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "cache/control/summary_log.h"
#include "cache/host.h"
#include "cache/io/deadline.h"
#include "cache/option_table.h"
#include "cache/text.h"
#include "references/support/blocked_signals.h"
#include "runtime/bridge/entries.h"
#include "runtime/bridge/examination.h"
#include "runtime/custom/added_implementation.h"
#include "runtime/custom/aten_op.h"
#include "runtime/custom/defined_op.h"
#include "runtime/instance.h"
#include "runtime/runtime.h"
#include "runtime/serve/scope.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {
namespace {

Instance required_instance(const std::string& action) {
  const auto instance = active_instance();
  TORCH_CHECK(instance, "simmer: cannot ", action, ": ", why_inactive());
  return *instance;
}

std::string unavailability_of(const Implementation& implementation) {
  const auto* const added = dynamic_cast<const AddedImplementation*>(&implementation);
  return added != nullptr ? added->definition().unavailable : "";
}

const Implementation& implementation_named(const Op& op, const std::string& name) {
  std::string names(tuner::kStock);
  for (const Implementation* implementation : Registry::built_in().implementations(op)) {
    if (implementation->name() == name) {
      return *implementation;
    }
    names += ", " + implementation->name();
  }
  TORCH_CHECK_VALUE(false, op.name(), " has no implementation '", name, "'; expected one of ",
                    names);
}

const Implementation& forceable(const Op& op, const std::string& name) {
  const std::string action = "force " + op.name() + "=" + name;
  const Options& options = required_instance(action).options;
  const Implementation& implementation = implementation_named(op, name);
  const std::string unavailable = unavailability_of(implementation);
  TORCH_CHECK(unavailable.empty(), "simmer: cannot ", action, ": ", unavailable);
  const c10::DeviceType device = implementation.traits().device;
  TORCH_CHECK(
      (device != c10::kCUDA || options.serve_cuda) && (device != c10::kCPU || options.serve_cpu),
      "simmer: cannot ", action, ": it runs on ", c10::DeviceTypeName(device, true),
      ", which SIMMER_DEVICES leaves out");
  return implementation;
}

/// A forked child may have inherited any lock, and needs no scope in order to run on stock.
constexpr std::int64_t kNoScope = 0;

c10::IValue force(Values in) {
  auto scope = std::make_shared<Scope>();
  for (const auto& choice : in[0].toGenericDict()) {
    const std::string& name = choice.value().toStringRef();
    if (is_forked_child()) {
      TORCH_CHECK(name == tuner::kStock, "simmer: cannot force ", name, ": ", why_inactive());
      continue;
    }
    const Op& op = op_for(choice.key().toStringRef());
    scope->forced[&op] = name == tuner::kStock ? nullptr : &forceable(op, name);
  }
  return is_forked_child() ? kNoScope : Scope::open(std::move(scope));
}

c10::IValue disable(Values /*in*/) {
  if (is_forked_child()) {
    return kNoScope;
  }
  auto scope = std::make_shared<Scope>();
  scope->is_disabled = true;
  return Scope::open(std::move(scope));
}

c10::IValue record(Values in) {
  required_instance("validate or benchmark");
  auto scope = std::make_shared<Scope>();
  scope->recorder = std::make_shared<Recorder>(in.empty() ? "" : in[0].toStringRef());
  return Scope::open(std::move(scope));
}

c10::IValue close(Values in) {
  if (!is_forked_child()) {
    if (const auto recorder = Scope::find(in[0].toInt())->recorder) {
      recorder->take();  // the scope itself stays, for graphs that were made in it
    }
    Scope::close(in[0].toInt());
  }
  return {};
}

template <bool kValidates>
c10::IValue examine_recorded(Values in) {
  tuner::Tuner& tuner = required_instance("validate or benchmark").tuner;
  const std::string& only_op = in[2].toStringRef();
  c10::impl::GenericList rows = no_rows();
  for (const auto& sample : Scope::find(in[0].toInt())->recorder->take()) {
    if (only_op.empty() || sample->c.op->name() == only_op) {
      rows.append(examine(tuner, *sample, {kValidates, in[1].toBool(), in[3].toStringRef()}));
    }
  }
  return rows;
}

c10::IValue implementations(Values in) {
  const Registry& registry = Registry::built_in();
  const std::string& name = in[0].toStringRef();
  c10::impl::GenericList rows = no_rows();
  for (const Op* op : name.empty() ? registry.ops() : std::vector{&op_for(name)}) {
    const bool is_backward = op->name().ends_with("_backward");
    for (const Implementation* implementation : registry.implementations(*op)) {
      const auto* const added = dynamic_cast<const AddedImplementation*>(implementation);
      const bool has_gradients =
          gradient_attribute(*op) && (added == nullptr || added->definition().backward);
      const auto& traits = implementation->traits();
      rows.push_back(
          row_of({{"op", op->name()},
                  {"name", traits.name},
                  {"device",
                   traits.device == kAnyDevice ? "any" : c10::DeviceTypeName(traits.device, true)},
                  {"forward", !is_backward},
                  {"backward", is_backward || has_gradients},
                  {"exact", traits.exact},
                  {"deterministic", traits.deterministic},
                  {"unavailable", unavailability_of(*implementation)}}));
    }
  }
  return rows;
}

c10::IValue settle(Values in) {
  const auto instance = active_instance();
  return !instance || instance->tuner.settle(instance->states(),
                                             tuner::now_us() + (in[0].toDouble() * tuner::kSecond));
}

c10::IValue counter(Values in) {
  const std::string& name = in[0].toStringRef();
  const nlohmann::json all = nlohmann::json::parse(stats()).flatten();
  const auto found = all.find("/" + name);
  TORCH_CHECK_VALUE(found != all.end() && (found->is_number() || found->is_boolean()),
                    "there is no counter '", name, "'");
  return found->is_number() ? found->get<double>() : static_cast<double>(found->get<bool>());
}

c10::IValue note_rank(Values in) {
  note_place({.is_later_rank = in[0].toInt() > 0, .ranks = static_cast<int>(in[1].toInt())});
  return {};
}

c10::IValue fuses_models(Values /*in*/) {
  const auto instance = active_instance();
  if (!instance || !instance->options.fuse_models) {
    return false;
  }
  if (instance->options.tuner.exact) {
    log::warn("SIMMER_FUSE does nothing under SIMMER_NUMERICS=exact, since it changes rounding");
  }
  return !instance->options.tuner.exact;
}

c10::IValue log_info(Values in) {
  log::info(in[0].toStringRef());
  return {};
}

/// Process ids come round again.
const std::int64_t kLoadedMs = cache::ms_since_1970();

/// A launcher calls no op itself, and what its user wants to see is the summary of its workers.
c10::IValue own_or_workers_summary(Values /*in*/) {
  const auto instance = active_instance();
  const std::filesystem::path& folder = cache_locations().writable;
  if (instance && instance->tuner.counters().cases_seen.get() == 0 && !folder.empty()) {
    const auto self = cache::SavedSummary::of_this_process();
    try {
      const BlockedSignals blocked;
      for (const auto& saved : cache::SummaryLog(*cache::with_deadline(), folder).load()) {
        if (saved.parent == self.process && saved.host == self.host && saved.started >= kLoadedMs) {
          return "process " + std::to_string(saved.process) + ", which this one started:\n" +
                 saved.text;
        }
      }
    } catch (const std::system_error& error) {
      log::warn(cache::unusable_text(folder, cache::cause_of(error)));
    }
  }
  return summary();
}

c10::IValue cache_variables(Values /*in*/) {
  const cache::Locations& locations = cache_locations();
  const std::vector<std::string> read_only(locations.read_only.begin(), locations.read_only.end());
  return row_of({{cache::spec_of(cache::Option::kCacheDir).name, locations.writable.string()},
                 {cache::spec_of(cache::Option::kCachePath).name, c10::Join(":", read_only)}});
}

const std::array kEntries{
    Entry("force(Dict(str, str) implementation_by_op) -> int", force),
    Entry("disable() -> int", disable),
    Entry("record() -> int", record),
    Entry("record_only(str op) -> int", record),
    Entry("close(int scope) -> ()", close),
    Entry("examine(int scope, bool timed, str op, str implementation) -> Dict(str, Any)[]",
          examine_recorded<true>),
    Entry("time(int scope, bool timed, str op, str implementation) -> Dict(str, Any)[]",
          examine_recorded<false>),
    Entry("implementations(str op) -> Dict(str, Any)[]", implementations),
    Entry("settle(float seconds) -> bool", settle),
    Entry("fuses_models() -> bool", fuses_models),
    Entry("log_info(str message) -> ()", log_info),
    Entry("note_rank(int rank, int ranks) -> ()", note_rank),
    Entry("summary() -> str", own_or_workers_summary),
    Entry("cache_variables() -> Dict(str, Any)", cache_variables),
    Entry("counter(str name) -> float", counter)};

}  // namespace
}  // namespace simmer::runtime
