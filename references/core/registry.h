#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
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
  /// Simmer's own ops and implementations find one another by the op's name or family, whichever is
  /// added first.
  void add_own(const Op& op);
  void add_own(std::string op_or_family, std::shared_ptr<const Implementation> implementation);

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
  std::vector<std::pair<std::string, const Implementation*>> own_;
  std::uint64_t revision_ = 1;
};

/// At namespace scope, adds an implementation of some ops, or families of ops, to the built-in
/// registry.
template <typename T>
struct Registered {
  explicit Registered(std::initializer_list<const char*> ops) noexcept {
    const auto implementation = std::make_shared<const T>();
    for (const char* op : ops) {
      Registry::built_in().add_own(op, implementation);
    }
  }
};

}  // namespace simmer
