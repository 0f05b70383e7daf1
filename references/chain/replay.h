#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "references/chain/program.h"

namespace simmer::chain {

/// A slot's tensor in each lane.
using Lanes = std::vector<at::Tensor>;

/// Makes one node's call of stock. `numbers` has the node's own, each for every lane.
void replay(const Node& node, std::vector<Lanes>& slots,
            std::span<const std::vector<double>> numbers, bool keeps_fp64 = false);

/// The call of a chain's case, as its program sees it. Its scalars are the program's numbers, and a
/// last one that is 1 if every new slot is to be a result.
struct CaseCall {
  /// In a case on lists, each tensor is cut into lanes of these lengths.
  static std::vector<std::int64_t> lane_lengths(std::int64_t elements);
  static constexpr std::int64_t kFewestListElements = 1 << 13;

  CaseCall(const Program& program, const Call& call);

  /// Whether the slot is a new result of the call.
  bool returns(int slot) const;

  const Program& program;
  const bool returns_all;
  std::vector<std::int64_t> lengths;
  /// Those that are new are empty.
  std::vector<Lanes> slots;
  std::vector<std::vector<double>> numbers;
};

}  // namespace simmer::chain
