#include "runtime/fusion/chain_tree.h"

#include <algorithm>

namespace simmer::fusion {
namespace {

/// The largest is beyond any GPU's L2 cache, and yet leaves a trial room beside the job.
std::int64_t representative_elements(std::int64_t elements) {
  if (elements < (1 << 17)) {
    return 1 << 14;
  }
  return elements < (1 << 21) ? 1 << 19 : 1 << 23;
}

}  // namespace

ChainTree::Branch* ChainTree::Branch::after(const Step& step) const {
  const auto found = std::ranges::find(children, step, &Branch::step);
  return found == children.end() ? nullptr : found->get();
}

ChainTree::Branch& ChainTree::root(c10::Device device, std::int64_t elements) {
  elements = representative_elements(elements);
  for (const Root& root : roots_) {
    if (root.device == device && root.elements == elements) {
      return *root.branch;
    }
  }
  return *roots_.emplace_back(Root{device, elements, std::make_unique<Branch>()}).branch;
}

ChainTree::Branch* ChainTree::grow(Branch& branch, const Step& step) {
  Branch* next = branch.after(step);
  if (next == nullptr && branches_ < kMostBranches) {
    ++branches_;
    next = branch.children.emplace_back(std::make_unique<Branch>(Branch{step, &branch})).get();
  }
  return next;
}

void ChainTree::note_end(Branch& end, Run& run, c10::Device device) {
  if (!end.chain && run.size() > 1 && std::exchange(end.has_ended_here, true) &&
      chains_.size() < kMostChains) {
    end.chain = std::make_unique<Chain>(
        Chain{run.program(), device, representative_elements(run.elements()), end});
    chains_.push_back(end.chain.get());
  }
}

void ChainTree::set_plan(Chain& chain, const chain::ChainPlan* plan) {
  chain.plan = plan;
  for (Branch* branch = &chain.end; branch != nullptr; branch = branch->parent) {
    Chain* shortest =
        branch->chain && branch->chain->plan != nullptr ? branch->chain.get() : nullptr;
    for (const auto& child : branch->children) {
      if (child->server != nullptr && (shortest == nullptr || child->server->program.nodes.size() <
                                                                  shortest->program.nodes.size())) {
        shortest = child->server;
      }
    }
    branch->server = shortest;
  }
  const chain::Node& first = chain.program.nodes.front();
  const std::tuple beginning(first.function, chain.program.slots[first.result].dtype,
                             chain.elements);
  if (std::ranges::count(beginnings_, beginning) == 0) {
    beginnings_.push_back(beginning);
  }
}

bool ChainTree::may_serve(const Branch* branch, const Instruction& instruction) const {
  const auto leads_on = [&](const auto& child) {
    return child->server != nullptr && child->step.node.function == instruction.function;
  };
  return (branch != nullptr && std::ranges::any_of(branch->children, leads_on)) ||
         std::ranges::count(beginnings_,
                            std::tuple(instruction.function, instruction.result.type.dtype,
                                       representative_elements(instruction.most_elements()))) > 0;
}

}  // namespace simmer::fusion
