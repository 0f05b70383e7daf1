#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "references/implementation.h"

namespace simmer {

/// The ops that can be tuned, and their implementations. Add to it only before it is shared
/// between threads.
class Registry {
 public:
  /// The one that the kernel families add themselves to. Never destroyed, because hooks may run
  /// during exit.
  static Registry& built_in();

  void add(const Op& op, std::shared_ptr<const Implementation> implementation);

  /// Ordered by name, like the implementations of an op, so that link order decides nothing.
  std::vector<const Op*> ops() const;
  const Op* find_op(std::string_view name) const;
  std::vector<const Implementation*> implementations(const Op& op) const;
  /// Those that may serve the case.
  std::vector<const Implementation*> implementations(const Case& c) const;

 private:
  struct Entry {
    const Op* op;
    std::shared_ptr<const Implementation> implementation;
  };
  std::vector<Entry> entries_;
};

/// At namespace scope, adds an implementation of some ops to the built-in registry.
template <typename T>
struct Registered {
  explicit Registered(const Op& (*op)()) noexcept {
    Registry::built_in().add(op(), std::make_shared<const T>());
  }

  explicit Registered(std::vector<const Op*> (*ops)()) noexcept {
    const auto implementation = std::make_shared<const T>();
    for (const Op* op : ops()) {
      Registry::built_in().add(*op, implementation);
    }
  }
};

}  // namespace simmer
