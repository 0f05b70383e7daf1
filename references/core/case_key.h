#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "references/core/call.h"

namespace simmer {

class Op;
struct Case;

/// A call's case as a row of integers, built without allocating.
class CaseKey {
 public:
  /// False for a call that only stock may serve: one with an operand that is empty, not plain
  /// dense memory, or on another device than the first, or with a destination that partly overlaps
  /// another operand. `variant` tells apart calls that are otherwise the same.
  bool build(const Op& op, const Call& call, std::int64_t variant);
  /// For a representative, which has few operands. No call has its key.
  void build(const Case& representative, std::int64_t variant);

  std::span<const std::int64_t> words() const { return {words_.data(), size_}; }
  /// The call's CaseHash.
  std::uint64_t hash() const { return hash_; }

 private:
  bool add(const at::Tensor& tensor, c10::Device device, int alias);

  std::array<std::int64_t, 256> words_;  // uninitialised past size_: zeroing would double the cost
  std::size_t size_ = 0;
  std::uint64_t hash_ = 0;
};

}  // namespace simmer
