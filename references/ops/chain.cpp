// Ops that follow one another, as one op. Its attributes are their program, and its anchor.

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <stdexcept>

#include "references/chain/plan.h"
#include "references/chain/texts.h"
#include "references/core/op.h"
#include "references/support/exact_probes.h"

namespace simmer {
namespace {

using chain::CaseCall;
using chain::Node;
using chain::Program;

/// A trial makes the same call many times, and reading its program is no part of stock's time.
struct Replayer {
  static const Replayer& of(const Case& c) {
    thread_local std::optional<Replayer> last;
    if (!last || last->c != c) {
      Program program = chain::program_in(c);
      auto plan = program.anchor ? chain::plan_of(*program.anchor) : nullptr;
      last = {c, std::move(program), std::move(plan)};
    }
    return *last;
  }

  /// The call's new results, op by op. The anchor runs as it is served by itself.
  Outputs run(const Call& call, bool keeps_fp64) const {
    CaseCall bound(program, call);
    std::span<const std::vector<double>> numbers = bound.numbers;
    const auto end = program.nodes.begin() + bound.nodes;
    for (auto node = program.nodes.begin(); node != end; ++node) {
      if (node->function->has(chain::Function::kAnchors)) {
        TorchMemory memory(c.device);
        bound.run_anchor(*anchors_plan, memory);
      } else {
        chain::replay(program, *node, bound.slots, numbers, keeps_fp64);
      }
      numbers = numbers.subspan(node->numbers());
      // Temporaries die as early as the job's, so that they take as little memory.
      for (const int slot : node->used()) {
        const auto uses = [&](const Node& later) {
          return later.writes(slot) || later.reads(slot);
        };
        if (slot != Node::kNumber && !bound.returns(slot) && std::none_of(node + 1, end, uses)) {
          bound.slots[slot].clear();
        }
      }
    }
    return bound.results();
  }

  Case c;
  Program program;
  std::shared_ptr<const Plan> anchors_plan;
};

/// For each element of the loop.
struct Traffic {
  explicit Traffic(const Program& program) {
    const auto bytes_of = [&](int slot) {
      const bool is_moved = slot != Node::kNumber && !program.slots[slot].repeats;
      return is_moved ? static_cast<double>(c10::elementSize(program.slots[slot].dtype)) : 0;
    };
    for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
      const bool is_stored =
          program.slots[slot].is_new ? program.is_kept(slot) : program.last_write(slot) >= 0;
      fused += bytes_of(slot) * (int{program.is_loaded(slot)} + int{is_stored});
    }
    for (const Node& node : program.nodes) {
      op_by_op += bytes_of(node.result);
      for (const int slot : node.used()) {
        op_by_op += bytes_of(slot);
      }
    }
    if (const auto& anchor = program.anchor) {
      const Node& node = program.nodes[program.head_size()];
      const double ports = bytes_of(node.result) * int{anchor->ports.result >= 0} +
                           (node.used().empty() ? 0 : bytes_of(node.operands[0]));
      const double own = anchor->c.op->work(anchor->c).bytes;
      const double rest =
          std::max(0.0, (own / static_cast<double>(anchor->layout().numel())) - ports);
      fused += rest;
      op_by_op += rest;
    }
  }

  double fused = 0;
  double op_by_op = 0;
};

class Chain final : public Op {
 public:
  using Op::Op;

  std::string text_of(std::size_t /*attribute*/, std::int64_t value) const override {
    return chain::text_at(value);
  }

  std::int64_t value_of(std::size_t /*attribute*/, std::string_view text) const override {
    return chain::number_for(text);
  }

  bool accepts(const Case& c) const override try {
    const Program program = chain::program_in(c);
    const auto is_list = [&](const chain::SlotType& type) {
      return type.dtype == program.slots[0].dtype && (type.is_dense() || type.is_zero_dim);
    };
    const c10::IntArrayRef sizes = chain::loop_sizes(c);
    return !program.is_on_lists() ||
           (sizes.size() == 1 && sizes[0] >= CaseCall::kFewestListElements &&
            std::ranges::all_of(program.slots, is_list));
  } catch (const std::invalid_argument&) {
    return false;
  }

  /// One kernel serves a program whatever its sizes.
  std::string class_of(const Case& c) const override {
    const Program program = chain::program_in(c);
    std::string text = program.text();
    for (const auto& [dtype, rank, repeats, is_zero_dim, is_new] : program.slots) {
      if (!is_new) {
        text +=
            fmt::format(" {}{}{}", dtype_name(dtype), repeats ? ':' : '/', is_zero_dim ? 0 : rank);
      }
    }
    if (program.columns > 0) {
      text += fmt::format(" columns{}", program.columns);
    }
    if (const auto& anchor = program.anchor) {
      text += fmt::format(" {} {}", anchor->text(), anchor->c.op->class_of(anchor->c));
    }
    return text;
  }

  Work work(const Case& c) const override {
    const Program program = chain::program_in(c);
    const auto elements = static_cast<double>(c10::multiply_integers(chain::loop_sizes(c)));
    return {elements * static_cast<double>(program.nodes.size()),
            elements * Traffic(program).fused};
  }

  Features features(const Case& c) const override {
    const Program program = chain::program_in(c);
    const Traffic traffic(program);
    return {static_cast<float>(std::log2(traffic.op_by_op / traffic.fused)),
            std::log2(static_cast<float>(program.nodes.size())) - 2,
            static_cast<float>(program.is_on_lists())};
  }

  Outputs stock(const Call& call) const override {
    return Replayer::of(Case::of(*this, call)).run(call, false);
  }

  bool settings_hold(const Case& c) const override {
    const auto anchor = chain::program_in(c).anchor;
    return !anchor || anchor->c.op->settings_hold(anchor->c);
  }

  void apply_settings(const Case& c) const override {
    if (const auto anchor = chain::program_in(c).anchor) {
      anchor->c.op->apply_settings(anchor->c);
    }
  }

  std::vector<Probe> probes(const Case& c) const override {
    std::vector<Probe> probes = declaration().probes;
    const Program program = chain::program_in(c);
    if (program.head_size() > 0 && program.head_size() < std::ssize(program.nodes)) {
      probes.push_back({"normal data, cut short"});
    }
    return probes;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    // On both sides of a half, where lerp changes its formula, and 1, where addcmul does.
    constexpr std::array kNumbers{0.044715, -1.7, 0.7, 1.0};
    constexpr double kChanceOfDropout = 0.3;
    const bool is_plain = std::cmp_greater_equal(probe, exact_probes().size());
    const Program program = chain::program_in(c);
    Operands own;
    own.inputs = operands.inputs;
    own.inputs.resize(c.inputs.size() - (program.anchor ? program.anchor->c.inputs.size() : 0));
    fill_for_exact_probe(is_plain ? 0 : probe, own, random);
    std::vector<double>& scalars = operands.scalars;
    scalars.clear();
    for (const Node& node : program.nodes) {
      for (int count = node.numbers(); count > 0; --count) {
        // They differ, or a kernel could mix them up unnoticed.
        const double spread = is_plain ? 1 : 1 + (static_cast<double>(scalars.size()) / 64);
        const double number = kNumbers.at(probe % kNumbers.size()) * spread;
        scalars.push_back(node.function->has(chain::Function::kDropsOut)
                              ? kChanceOfDropout
                              : node.function->number.value_or(number));
      }
    }
    if (const auto& anchor = program.anchor) {
      own.inputs.assign(operands.inputs.begin() + std::ssize(own.inputs), operands.inputs.end());
      own.attributes = anchor->c.attributes;
      const Op& op = *anchor->c.op;
      op.generate(anchor->c, probe % static_cast<int>(op.probes(anchor->c).size()), own, random);
      scalars.insert(scalars.end(), own.scalars.begin(), own.scalars.end());
    }
    const bool is_cut = probe == std::ssize(declaration().probes);
    const auto whole = probe == 1 ? CaseCall::kAllResults : CaseCall::kUsual;
    scalars.push_back(is_cut ? CaseCall::kHead : whole);
  }

  /// These ops are exact, so stock itself defines them.
  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Replayer& replayer = Replayer::of(c);
    if (replayer.program.anchor) {
      throw std::logic_error("a chain with an anchor is defined by that kernel's bits");
    }
    Operands wide = operands;
    wide.destinations.clear();
    for (const auto& [spec, alias] : c.destinations) {
      wide.destinations.push_back(
          alias == Destination::kSeparate
              ? at::empty(spec.sizes, at::dtype(at::kDouble).device(c.device))
              : wide.inputs[alias] = wide.inputs[alias].clone());
    }
    Outputs results = replayer.run(wide.call(), true);
    results.append(wide.destinations.begin(), wide.destinations.end());
    std::vector<Truth> truths;
    for (const at::Tensor& result : results) {
      truths.push_back({result});
    }
    return truths;
  }
};

std::vector<Probe> chain_probes() {
  std::vector<Probe> probes = exact_probes();
  probes.push_back({"normal data, unscaled"});
  return probes;
}

const Op& kChain =
    declare<Chain>({.name = "chain",
                    .attributes = {"ops", "anchor"},
                    .is_representative = true,
                    .probes = chain_probes(),
                    .typical = "[m,n] [m,n] ops=t0=silu(x0);t1=mul(t0,x1);r2=add(t1,x0,#)"});

}  // namespace
}  // namespace simmer
