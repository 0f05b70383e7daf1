#include "runtime/profile/report.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "runtime/hooks/chains.h"
#include "runtime/hooks/hooks.h"

namespace simmer::profile {
namespace {

using Json = nlohmann::ordered_json;
using Kind = Entry::Kind;

const char* word_for(tuner::StockReason reason) {
  using enum tuner::StockReason;
  switch (reason) {
    case kFastest:
      return "won its trial";
    case kWithdrawn:
      return "winner failed";
    case kWaiting:
    case kInterrupted:
      return "not tuned yet";
    case kNoMemory:
      return "no memory to tune";
    case kTooSmall:
      return "little to gain";
    case kSeldom:
      return "called seldom";
    case kUnsupported:
      return "no implementation";
    case kInexact:
      return "exact bits wanted";
    case kOtherRanks:
      return "shared by ranks";
    case kCrashes:
      return "job crashed";
    case kFrozen:
      return "frozen";
    case kForced:
      return "forced";
    case kTrouble:
      break;
  }
  return "trial failed";
}

std::string short_name(const Entry& entry) {
  if (entry.c && entry.name.starts_with("_simmer::")) {
    return entry.c->op->name();  // one operator leads to all of the users' ops
  }
  return entry.name.substr(entry.name.starts_with("aten::") ? entry.name.find(':') + 2 : 0);
}

/// Whether it is only another name for the ops that it calls, as `linear` is.
bool is_composite(const AtenCall& call) {
  return call.op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
         !call.op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
}

bool records_graph(const Entry& entry) {
  return entry.c && entry.c->op->declaration().records_graph && entry.end_node > entry.first_node;
}

/// Whether it only prepares or completes its caller's work, as a change of layout or a bias does.
bool is_auxiliary(const Entry* part) {
  constexpr std::array kNames{"copy_", "_to_copy", "clone", "contiguous", "to",
                              "fill_", "zero_",    "add_",  "where",      "sum"};
  return std::ranges::count(kNames, short_name(*part)) > 0;
}

std::optional<Work> own_work(const Entry& entry) {
  if (entry.kind == Kind::kChain) {
    return entry.work;
  }
  if (entry.c && entry.c->op->accepts(*entry.c)) {
    return entry.c->op->work(*entry.c);
  }
  return entry.call && entry.has_plain_tensors ? entry.call->work() : std::nullopt;
}

/// Decides which call each kernel's time is reported under, and whether that call's work is known.
class Owners {
 public:
  explicit Owners(const Recording& recording, c10::Device device) : backend_(backend_of(device)) {
    std::map<std::pair<std::uint64_t, std::int64_t>, const Entry*> makers;  // of the nodes
    for (const Entry& entry : recording.entries) {
      const Entry* parent = entry.caller;
      if (entry.kind == Kind::kNode) {
        parent = makers[{entry.thread, entry.first_node}];
        with_backward_.insert(parent);
      } else if (parent != nullptr && parent->kind == Kind::kNode && entry.is_recomputed) {
        parent = nullptr;  // a checkpoint's second run is no part of the node that asked for it
      }
      for (auto node = entry.first_node; records_graph(entry) && node < entry.end_node; ++node) {
        makers[{entry.thread, node}] = &entry;
      }
      const Entry* const outer = parent != nullptr ? owners_.at(parent) : nullptr;
      owners_[&entry] = outer != nullptr && keeps(*outer, entry) ? outer : &entry;
      if (outer != nullptr && (entry.is_held || owners_[&entry] != outer)) {
        parts_[outer].push_back(&entry);
      }
    }
  }

  const Entry& of(const Entry& entry) const { return *owners_.at(&entry); }
  bool has_backward(const Entry& owner) const { return with_backward_.contains(&owner); }

  /// Empty also if some of it is reported under other calls.
  std::optional<Work> work(const Entry& owner) const {
    const auto parts = parts_.find(&owner);
    const bool is_whole = parts == parts_.end() || std::ranges::all_of(parts->second, is_auxiliary);
    return is_whole && (!records_graph(owner) || has_backward(owner)) ? own_work(owner)
                                                                      : std::nullopt;
  }

  /// The op whose hook the call has passed, if any.
  const Op* hook_of(const Entry& entry) const {
    const auto found =
        entry.call ? hooks_.find(c10::toString(entry.call->op.operator_name())) : hooks_.end();
    return found != hooks_.end() && is_intercepted(*found->second, backend_) ? found->second
                                                                             : nullptr;
  }

 private:
  bool keeps(const Entry& outer, const Entry& inner) const {
    if (outer.is_served || inner.kind == Kind::kNode) {
      return true;
    }
    if (inner.is_routed || outer.is_routed) {
      return !inner.is_routed;
    }
    // Autocast calls the op again, with the operands that it really gets.
    return outer.call && !is_composite(*outer.call) && hook_of(inner) == nullptr &&
           !(inner.call && inner.call->op == outer.call->op);
  }

  c10::DispatchKey backend_;
  std::map<std::string, const Op*> hooks_ = runtime::ops_by_overload();
  std::unordered_map<const Entry*, const Entry*> owners_;
  std::unordered_map<const Entry*, std::vector<const Entry*>> parts_;
  std::unordered_set<const Entry*> with_backward_;
};

struct Verdict {
  auto operator<=>(const Verdict&) const = default;

  std::string served_by;
  std::string reason;  // why stock serves
};

/// Says what served a call, or why nothing did.
class Judge {
 public:
  Judge(const runtime::Instance& simmer, const Owners& owners)
      : tuner_(simmer.tuner), owners_(owners) {
    for (auto& state : simmer.memo.states()) {
      // With several ranks, a case's first calls are exact, and its later ones its twin's.
      auto& known = states_[tuner::title_of(tuner::inexact_twin(state->c))];
      if (!known || known->activity.calls.get() < state->activity.calls.get()) {
        known = std::move(state);
      }
    }
  }

  Verdict on(const Entry& entry) {
    if (entry.kind == Kind::kChain) {
      return {.served_by = "chain"};
    }
    if (!entry.call) {
      return {.reason = "no op"};
    }
    if (!entry.is_routed) {
      return {.reason = why_unrouted(entry, *entry.call)};
    }
    const auto state = entry.c ? states_[tuner::title_of(*entry.c)] : nullptr;
    if (entry.is_served) {
      const bool is_chosen = state && state->choices.newest().choice.plan;
      return {is_chosen ? state->choices.newest().choice.candidate.implementation_name()
                        : "forced"};
    }
    return {.reason = state && state->c.op->accepts(state->c) ? why_stock(*state) : "not accepted"};
  }

 private:
  const char* why_stock(const tuner::CaseState& state) {
    const tuner::ChoiceHistory::Entry& newest = state.choices.newest();
    if (newest.choice.plan && !newest.withdrawn) {
      const tuner::Epoch epoch = tuner::ChoiceHistory::latest_epoch();
      return tuner_.allows(state, newest.choice.candidate, epoch) ? "not tuned yet" : "banned";
    }
    return word_for(tuner_.why_stock(state));
  }

  const char* why_unrouted(const Entry& entry, const AtenCall& call) const {
    const Op* const op = owners_.hook_of(entry);
    const auto is_small = [&](const Value& value) {
      return std::ranges::all_of(value.tensors, [&](const TensorSpec& tensor) {
        return tensor.numel() < op->declaration().fewest_elements;
      });
    };
    if (op != nullptr && entry.has_plain_tensors && std::ranges::all_of(call.arguments, is_small)) {
      return "too small";
    }
    if (runtime::has_chain_hook(c10::toString(call.op.operator_name()))) {
      return "in no chain";
    }
    for (const Entry* outer = &entry; outer != nullptr; outer = outer->caller) {
      if (owners_.hook_of(*outer) != nullptr) {
        return "not accepted";
      }
    }
    return "no hook";
  }

  tuner::Tuner& tuner_;
  const Owners& owners_;
  std::unordered_map<std::string, std::shared_ptr<tuner::CaseState>> states_;
};

std::int64_t operand_bytes(const Entry& entry) {
  if (entry.c && !entry.c->inputs.empty() && entry.c->inputs[0].defined()) {
    return entry.c->inputs[0].element_size();
  }
  const bool has_first =
      entry.call && !entry.call->arguments.empty() && !entry.call->arguments[0].tensors.empty();
  return has_first ? entry.call->arguments[0].tensors[0].element_size() : 4;
}

/// The sums over some calls. What is unknown for one of them is NaN, which JSON writes as null.
struct Sums {
  static Sums of(const Entry& entry, const std::optional<Work>& work, const Card& card) {
    if (!work) {
      return {.calls = 1, .bytes = kNotANumber, .flops = kNotANumber, .least_us = kNotANumber};
    }
    const auto width = static_cast<double>(operand_bytes(entry));
    const double peak =
        work->tensor_cores ? card.tensor_flops_per_us * 2 / width : card.fp32_flops_per_us;
    const bool has_peak = card.bytes_per_us > 0 && (work->flops == 0 || (peak > 0 && width < 8));
    const double computing_us = work->flops > 0 ? work->flops / peak : 0;
    return {.calls = 1,
            .bytes = work->bytes,
            .flops = work->flops,
            .least_us =
                has_peak ? std::max(work->bytes / card.bytes_per_us, computing_us) : kNotANumber};
  }

  void add(const Sums& more) {
    us += more.us;
    calls += more.calls;
    bytes += more.bytes;
    flops += more.flops;
    least_us += more.least_us;
  }

  Json per_step(int steps) const {
    return {{"ms", us / steps / 1e3},
            {"calls", calls / steps},
            {"bytes", bytes / steps},
            {"flops", flops / steps},
            {"roofline_ms", least_us / steps / 1e3}};
  }

  double us = 0;
  double calls = 0;
  double bytes = 0;
  double flops = 0;
  double least_us = 0;
};

struct CaseRow {
  Sums sums;
  std::set<std::string> kernels;
};

/// By the case's text and the outermost call around it.
using CaseRows = std::map<std::pair<std::string, std::string>, CaseRow>;
using OpRows = std::map<std::pair<std::string, Verdict>, CaseRows>;

std::pair<std::string, std::string> case_key(const Entry& entry) {
  const Entry* outermost = &entry;
  while (outermost->caller != nullptr) {
    outermost = outermost->caller;
  }
  std::string within = outermost != &entry ? short_name(*outermost) : "";
  if (entry.kind == Kind::kChain) {
    return {fmt::format("{} elements", entry.elements), ""};
  }
  if (entry.c) {
    return {entry.c->text(), within};
  }
  return {entry.call ? entry.call->text() : "", within};
}

OpRows rows_of(const Recording& recording, const Card& card, const runtime::Instance& simmer) {
  const Owners owners(recording, card.device);
  std::unordered_map<const Entry*, std::map<std::string, double>> times;
  for (const Entry& entry : recording.entries) {
    for (const auto& [kernel, us] : entry.us) {
      times[&owners.of(entry)][kernel] += us;
    }
  }
  Judge judge(simmer, owners);
  OpRows rows;
  for (const Entry& entry : recording.entries) {
    const auto found = times.find(&entry);
    if (found == times.end()) {
      continue;
    }
    const auto& [owner, kernels] = *found;
    const std::string op =
        short_name(*owner) + (owners.has_backward(*owner) ? " and backward" : "");
    CaseRow& row = rows[{op, judge.on(*owner)}][case_key(*owner)];
    row.sums.add(Sums::of(*owner, owners.work(*owner), card));
    for (const auto& [kernel, us] : kernels) {
      row.sums.us += us;
      if (!kernel.empty()) {
        row.kernels.insert(kernel);
      }
    }
  }
  return rows;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json longest_first(std::vector<Json> rows) {
  std::ranges::stable_sort(rows, std::greater{},
                           [](const Json& row) { return row["ms"].get<double>(); });
  return rows;
}

}  // namespace

Json ops_of(const Recording& recording, int steps, const Card& card,
            const runtime::Instance& simmer) {
  std::vector<Json> ops;
  for (const auto& [key, rows] : rows_of(recording, card, simmer)) {
    Sums sums;
    std::vector<Json> cases;
    for (const auto& [texts, row] : rows) {
      sums.add(row.sums);
      cases.push_back({{"case", texts.first}, {"within", text_or_null(texts.second)}});
      cases.back().update(row.sums.per_step(steps));
      cases.back()["kernels"] = row.kernels;
    }
    ops.push_back({{"op", key.first},
                   {"served_by", text_or_null(key.second.served_by)},
                   {"reason", text_or_null(key.second.reason)}});
    ops.back().update(sums.per_step(steps));
    ops.back()["cases"] = longest_first(std::move(cases));
  }
  return longest_first(std::move(ops));
}

}  // namespace simmer::profile
