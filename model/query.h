#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace simmer::model {

/// The groups that a time belongs to: an implementation, that implementation on one class of cases,
/// and one configuration of it.
using Groups = std::array<std::uint64_t, 3>;

/// Names a group within another. The same in every build (FNV-1a), because priors store it.
constexpr std::uint64_t group_id(std::string_view name, std::uint64_t within = 0xcbf29ce484222325) {
  constexpr std::uint64_t kPrime = 0x100000001b3;
  for (const char letter : name) {
    within = (within ^ static_cast<unsigned char>(letter)) * kPrime;
  }
  return within * kPrime;
}

/// What a logarithm is of, which says how far it may differ from one machine to the next.
enum class Quantity : std::uint8_t {
  kRatio,      // of two implementations' times
  kTime,       // differs much more
  kVariation,  // the ratio of two configurations of one implementation, which differs less
};

/// What a time is asked or known for.
struct Query {
  Groups groups;
  /// The same number, meaning and order throughout the first group.
  std::span<const float> features;
  Quantity quantity = Quantity::kRatio;
};

struct Observation {
  Groups groups;
  std::vector<float> features;
  double value = 0;
  Quantity quantity = Quantity::kRatio;

  Query query() const { return {groups, features, quantity}; }
};

/// A normal distribution.
struct Estimate {
  double mean = 0;
  double deviation = 0;
};

}  // namespace simmer::model
