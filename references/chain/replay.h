#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <utility>
#include <vector>

#include "references/chain/program.h"

namespace simmer::chain {

/// A slot's tensor in each lane.
using Lanes = std::vector<at::Tensor>;

/// Where a generator stands.
struct Philox {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

/// That of dropout in a chain's case. Its counter is about to carry.
inline constexpr Philox kPhiloxOfCases{0x2545f4914f6cdd1d, (std::uint64_t{1} << 34) - 4};

/// The first and the end of the places that a node's operand has in a case's rows.
std::pair<std::int64_t, std::int64_t> window_in_case(const Node& node, int slot,
                                                     std::int64_t columns);

/// Makes one node's call of stock, unless it is an anchor. `numbers` has the node's own, each for
/// every lane. Windows, and results with an element for each row, have the loop's sizes in `slots`.
void replay(const Program& program, const Node& node, std::vector<Lanes>& slots,
            std::span<const std::vector<double>> numbers, bool keeps_fp64 = false);

/// The call of a chain's case, as its program sees it. Its scalars are the program's numbers, then
/// the anchor's scalars, and last its extent.
struct CaseCall {
  enum Extent : std::uint8_t {
    kUsual,
    kAllResults,  // every new slot is a result
    kHead         // as well, but only the head runs
  };

  /// In a case on lists, each tensor is cut into lanes of these lengths.
  static std::vector<std::int64_t> lane_lengths(std::int64_t elements);
  static constexpr std::int64_t kFewestListElements = 1 << 13;

  CaseCall(const Program& program, const Call& call);

  /// Whether the slot is a new result of the call.
  bool returns(int slot) const;
  /// The slots' part of the call's results, followed by the anchor's others.
  Outputs results() const;

  /// Exercises the anchor's op through `plan`, and keeps its results. Where the slot before the
  /// anchor has no tensor, the op gets an unrelated one.
  void run_anchor(const Plan& plan, Memory& memory);

  const Program& program;
  const Call call;
  const Extent extent;
  const int nodes;
  c10::IntArrayRef sizes;
  std::vector<std::int64_t> lengths;
  /// Those that are new are empty.
  std::vector<Lanes> slots;
  std::vector<std::vector<double>> numbers;

 private:
  Outputs of_anchor_;
};

}  // namespace simmer::chain
