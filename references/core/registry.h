#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "references/core/implementation.h"

namespace simmer {

/// As Traits::device, for an implementation that runs wherever its operands are.
inline constexpr c10::DeviceType kAnyDevice = c10::kMeta;

/// The ops that can be tuned, and their implementations. Thread-safe, also against additions.
class Registry {
 public:
  /// The one that the kernel families add themselves to. Never destroyed, because hooks may run
  /// during exit.
  static Registry& built_in();

  /// Each takes the place of any other of its name, which stays alive for those that hold it.
  void add(const Op& op);
  void add(const Op& op, std::shared_ptr<const Implementation> implementation);
  /// For the op of that name, which may be added later.
  void add(std::string_view op, std::shared_ptr<const Implementation> implementation);

  /// Rises with each addition, and is never 0.
  std::uint64_t revision() const;
  /// The revision that last changed the op.
  std::uint64_t revision(const Op& op) const;

  /// Ordered by name, like the implementations of an op, so that link order decides nothing.
  std::vector<const Op*> ops() const;
  const Op* find_op(std::string_view name) const;
  std::vector<const Implementation*> implementations(const Op& op) const;
  /// Those that may serve the case.
  std::vector<const Implementation*> implementations(const Case& c) const;

 private:
  struct Entry {
    const Op* op;
    std::vector<const Implementation*> implementations;
    std::uint64_t revision;
  };

  Entry& revise(const Op& op);

  std::vector<Entry> entries_;
  std::vector<std::shared_ptr<const Implementation>> owned_;
  std::multimap<std::string, const Implementation*, std::less<>> early_;  // ahead of their ops
  std::uint64_t revision_ = 1;
};

/// At namespace scope, adds an implementation of some ops to the built-in registry.
template <typename T>
struct Registered {
  explicit Registered(const Op& (*op)()) noexcept {
    Registry::built_in().add(op(), std::make_shared<const T>());
  }

  explicit Registered(std::initializer_list<const char*> ops) noexcept {
    const auto implementation = std::make_shared<const T>();
    for (const char* op : ops) {
      Registry::built_in().add(op, implementation);
    }
  }

  explicit Registered(std::vector<const Op*> (*ops)()) noexcept {
    const auto implementation = std::make_shared<const T>();
    for (const Op* op : ops()) {
      Registry::built_in().add(*op, implementation);
    }
  }
};

}  // namespace simmer
