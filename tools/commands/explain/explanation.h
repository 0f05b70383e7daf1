#pragma once

#include <ostream>
#include <span>
#include <string>

#include "cache/record.h"
#include "references/core/registry.h"

namespace simmer::explain {

/// A record, and what a job of this build and torch would make of it.
class Explanation {
 public:
  /// `local` are the kinds of GPU in this machine. The record must outlive its explanation.
  Explanation(const cache::Record& record, const Registry& registry,
              std::span<const cache::Gpu> local);

  bool is_stale() const { return status_ == "stale"; }
  void print(std::ostream& out) const;
  /// The record's own object, with `status`, `why` and `for_this_machine`.
  std::string json() const;

 private:
  const cache::Record& record_;
  bool is_for_this_machine_;
  std::string status_;
  std::string why_;
};

}  // namespace simmer::explain
