#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

#include "runtime/fusion/run.h"
#include "tuner/choice/case_state.h"

namespace simmer::fusion {

/// The runs that the job has made, by their steps, so that each op tells whether a chain with a
/// plan may be coming. Nothing is ever removed. Not thread-safe.
class ChainTree {
 public:
  /// Past these, new runs are not learned, and go op by op.
  static constexpr std::size_t kMostBranches = 16384;
  static constexpr std::size_t kMostChains = 512;

  struct Branch;

  /// A run of several ops that has come more than once.
  struct Chain {
    const chain::Program program;
    const c10::Device device;
    /// Those that stand for its root's.
    const std::int64_t elements;
    Branch& end;
    bool was_offered = false;
    std::shared_ptr<tuner::CaseState> state;  // null unless the tuner has admitted it
    std::int64_t case_elements = 1;           // of that state's case
    const chain::ChainPlan* plan = nullptr;   // which the state keeps alive
  };

  /// The runs that begin with some steps.
  struct Branch {
    /// Null if no run has gone on that way.
    Branch* after(const Step& step) const;

    Step step;
    Branch* parent = nullptr;
    std::vector<std::unique_ptr<Branch>> children;
    bool has_ended_here = false;
    std::unique_ptr<Chain> chain;
    /// The shortest chain with a plan that begins with these steps.
    Chain* server = nullptr;
  };

  /// Where runs of about that many elements begin. A launch of few elements is mostly overhead, and
  /// one of many mostly traffic, so they are tuned apart.
  Branch& root(c10::Device device, std::int64_t elements);
  /// Null if the tree is full.
  Branch* grow(Branch& branch, const Step& step);
  /// Notes that a run has ended at `end`, which the second time gives it a chain.
  void note_end(Branch& end, Run& run, c10::Device device);
  void set_plan(Chain& chain, const chain::ChainPlan* plan);

  /// A quick guess at whether the instruction leads towards a plan, from `branch` or from a root.
  bool may_serve(const Branch* branch, const Instruction& instruction) const;
  std::size_t branches() const { return branches_; }
  const std::vector<Chain*>& chains() const { return chains_; }

 private:
  struct Root {
    c10::Device device;
    std::int64_t elements;
    std::unique_ptr<Branch> branch;
  };

  std::vector<Root> roots_;
  std::size_t branches_ = 0;
  std::vector<Chain*> chains_;
  /// Of the chains that have had a plan: the first function, its result's dtype, and the elements.
  std::vector<std::tuple<const chain::Function*, at::ScalarType, std::int64_t>> beginnings_;
};

}  // namespace simmer::fusion
