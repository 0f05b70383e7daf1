// Elementwise ops that follow one another, as one op. Its attribute is their program.

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include "references/chain/replay.h"
#include "references/core/op.h"
#include "references/support/exact_probes.h"

namespace simmer {
namespace {

using chain::CaseCall;
using chain::Node;
using chain::Program;

/// The call's new results, op by op.
Outputs replayed(const Program& program, const Call& call, bool keeps_fp64) {
  CaseCall bound(program, call);
  std::span<const std::vector<double>> numbers = bound.numbers;
  for (auto node = program.nodes.begin(); node != program.nodes.end(); ++node) {
    chain::replay(*node, bound.slots, numbers, keeps_fp64);
    numbers = numbers.subspan(node->numbers());
    // Temporaries die as early as the job's, so that they take as little memory.
    for (const int slot : node->used()) {
      const auto uses = [&](const Node& later) {
        return later.result == slot || std::ranges::count(later.used(), slot) > 0;
      };
      if (slot != Node::kNumber && !bound.returns(slot) &&
          std::none_of(node + 1, program.nodes.end(), uses)) {
        bound.slots[slot].clear();
      }
    }
  }
  Outputs outputs;
  for (int slot = 0; slot < std::ssize(bound.slots); ++slot) {
    if (bound.returns(slot)) {
      outputs.append(bound.slots[slot].begin(), bound.slots[slot].end());
    }
  }
  return outputs;
}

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
  }

  double fused = 0;
  double op_by_op = 0;
};

class Chain final : public Op {
 public:
  using Op::Op;

  std::string text_of(std::size_t /*attribute*/, std::int64_t value) const override {
    return Program::text_at(value);
  }

  std::int64_t value_of(std::size_t /*attribute*/, std::string_view text) const override {
    return Program::attribute_for(text);
  }

  bool accepts(const Case& c) const override try {
    const Program program = Program::of(c);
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
    const Program program = Program::of(c);
    std::string text = program.text();
    for (const auto& [dtype, rank, repeats, is_zero_dim, is_new] : program.slots) {
      if (!is_new) {
        text +=
            fmt::format(" {}{}{}", dtype_name(dtype), repeats ? ':' : '/', is_zero_dim ? 0 : rank);
      }
    }
    return text;
  }

  Work work(const Case& c) const override {
    const Program program = Program::of(c);
    const auto elements = static_cast<double>(c10::multiply_integers(chain::loop_sizes(c)));
    return {elements * static_cast<double>(program.nodes.size()),
            elements * Traffic(program).fused};
  }

  Features features(const Case& c) const override {
    const Program program = Program::of(c);
    const Traffic traffic(program);
    return {static_cast<float>(std::log2(traffic.op_by_op / traffic.fused)),
            std::log2(static_cast<float>(program.nodes.size())) - 2,
            static_cast<float>(program.is_on_lists())};
  }

  Outputs stock(const Call& call) const override {
    return replayed(Program::of(Case::of(*this, call)), call, false);
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    // On both sides of a half, where lerp changes its formula, and 1, where addcmul does.
    constexpr std::array kNumbers{0.044715, -1.7, 0.7, 1.0};
    const bool is_plain = std::cmp_greater_equal(probe, exact_probes().size());
    fill_for_exact_probe(is_plain ? 0 : probe, operands, random);
    operands.scalars.clear();
    for (const Node& node : Program::of(c).nodes) {
      for (int count = node.numbers(); count > 0; --count) {
        // They differ, or a kernel could mix them up unnoticed.
        const double spread =
            is_plain ? 1 : 1 + (static_cast<double>(operands.scalars.size()) / 64);
        operands.scalars.push_back(node.function->number.value_or(kNumbers.at(probe) * spread));
      }
    }
    operands.scalars.push_back(probe == 1 ? 1 : 0);
  }

  /// These ops are exact, so stock itself defines them.
  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    Operands wide = operands;
    wide.destinations.clear();
    for (const auto& [spec, alias] : c.destinations) {
      wide.destinations.push_back(
          alias == Destination::kSeparate
              ? at::empty(spec.sizes, at::dtype(at::kDouble).device(c.device))
              : wide.inputs[alias] = wide.inputs[alias].clone());
    }
    Outputs results = replayed(Program::of(c), wide.call(), true);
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
                    .attributes = {"ops"},
                    .is_representative = true,
                    .probes = chain_probes(),
                    .typical = "[m,n] [m,n] ops=t0=silu(x0);t1=mul(t0,x1);r2=add(t1,x0,#)"});

}  // namespace
}  // namespace simmer
