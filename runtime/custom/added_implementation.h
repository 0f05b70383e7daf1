#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "references/core/implementation.h"
#include "runtime/custom/user_function.h"

namespace simmer::runtime {

/// A user's function as a candidate.
class AddedImplementation final : public Implementation {
 public:
  struct Definition {
    UserFunction function;
    UserFunction predicate;
    bool backward = true;
    std::string fingerprint;
    std::string unavailable;  // why it cannot run in this process; empty if it can
  };

  /// Throws if the op takes no implementations from outside, or none with these arguments.
  AddedImplementation(const Op& op, Traits traits, Definition definition);

  const Definition& definition() const { return definition_; }
  /// Why it cannot serve the case; empty if it can.
  std::string objection(const Case& c) const { return support_of(c)->objection; }

  std::string fingerprint() const override { return fingerprint_; }
  bool supports(const Case& c) const override { return objection(c).empty(); }
  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override;
  /// The classes of Simmer's own ops follow the code paths of its own kernels.
  bool transfers(const Configuration& /*configuration*/) const override {
    return is_of_defined_op_;
  }

 private:
  class FunctionPlan;

  /// What is known of one case, so that its predicate runs and its code compiles once.
  struct CaseSupport {
    std::string objection;
    std::atomic<bool> has_run = false;
  };

  std::shared_ptr<CaseSupport> support_of(const Case& c) const;
  std::string find_objection(const Case& c) const;

  const Overload& overload_;
  Definition definition_;
  std::optional<std::size_t> results_;  // empty for a list
  bool is_of_defined_op_;
  std::string fingerprint_;

  mutable std::mutex mutex_;
  mutable std::unordered_map<std::string, std::shared_ptr<CaseSupport>> cases_;
};

/// The one whose arguments added implementations take. Throws if the op can have none.
const Overload& open_overload_of(const Op& op);

/// Why the implementation, built in or added, cannot serve the case; empty if it can.
std::string objection_of(const Implementation& implementation, const Case& c);

}  // namespace simmer::runtime
