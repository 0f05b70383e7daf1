#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "references/chain/access.h"
#include "references/chain/anchor.h"
#include "references/chain/function.h"
#include "references/core/case.h"

namespace simmer::chain {

/// One op of a chain. It reads and writes *slots*, each of which is one view of some memory.
struct Node {
  static constexpr std::int16_t kNumber = -1;
  static constexpr std::int16_t kNoMask = -2;

  std::span<const std::int16_t> used() const {
    return {operands.data(), function->operands.size()};
  }
  bool reads(int slot) const { return std::ranges::count(used(), slot) > 0; }
  bool writes(int slot) const { return slot == result || slot == mask; }
  int numbers() const { return static_cast<int>(std::ranges::count(used(), kNumber)); }
  /// The overload that computes it. Null if its function has none that writes such a result.
  const Form* form(bool has_new_result) const;
  bool operator==(const Node&) const = default;

  const Function* function = nullptr;
  std::array<std::int16_t, Function::kMostOperands> operands{};  // slots, or kNumber
  /// An anchor without a port for a result has a slot all the same, which nothing uses.
  std::int16_t result = 0;
  std::int16_t mask = kNoMask;  // dropout's second result
};

/// The dtype to which stock casts a function's tensors, of which `operands` has the types, and to
/// which it rounds. Undefined if it does not compute in fp32 for these.
at::ScalarType common_dtype(const Function& function, std::span<const SlotType> operands,
                            at::ScalarType destination);

/// That of a new result.
inline at::ScalarType result_dtype(const Function& function, at::ScalarType common) {
  return function.has(Function::kCompares) ? at::kBool : common;
}

/// Ops that one kernel can run in one loop. Slots are numbered in the order of their first use.
/// It may add up rows, or have an anchor, but not both.
///
/// In a case it reads like "t0=mul(x0,#);r1=add(t0,x1,#);x1=relu(x1)". x is an input, y a
/// destination that is no input, r a new result, t one that dies within the chain, and # a number.
/// A new result that is strided in the loop is followed by "/" and its rank, and one that has an
/// element for each row by ":" and its rank.
struct Program {
  static constexpr int kMostNodes = 32;
  /// Slots that are not new. A thread has an element of each in its registers at once.
  static constexpr int kMostOperands = 12;

  bool is_on_lists() const { return nodes.front().function->has(Function::kOnLists); }
  /// The first node whose function has one of these traits, or the number of nodes.
  int find(unsigned traits) const;
  /// The nodes before the first sum or the anchor, which a plain loop can run, as a program.
  Program head() const;
  int head_size() const { return find(Function::kAddsRows | Function::kAnchors); }

  /// Whether the first node to use the slot, from node `first` on, reads it.
  bool is_loaded(int slot, int first = 0) const;
  /// The last node before `end` to write the slot, or -1.
  int last_write(int slot, int end = kMostNodes) const;
  bool is_kept(int slot) const { return ((kept >> slot) & 1) != 0; }
  bool is_window(int slot) const;
  /// The bit that says whether the node stores that slot.
  static int store_bit(const Node& node, int index, int slot) {
    return slot == node.mask ? kMostNodes : index;
  }
  int numbers() const;
  at::ScalarType common_dtype(const Node& node) const;
  /// The index of each slot among a call's inputs, else its destinations, else its new results.
  std::vector<int> places() const;
  std::string_view name_of(const Node& node) const;
  /// The names of its ops, with `separator` between them.
  std::string names(std::string_view separator) const;
  std::string text() const;

  /// But for the anchor.
  bool operator==(const Program& other) const {
    return slots == other.slots && nodes == other.nodes && kept == other.kept &&
           columns == other.columns;
  }

  std::vector<SlotType> slots;
  std::vector<Node> nodes;
  /// A bit for each new slot that usually outlives the chain. A kernel can store any of them.
  std::uint64_t kept = 0;
  /// The length of the rows that it adds up, or 0.
  std::int64_t columns = 0;
  std::shared_ptr<const Anchor> anchor;
};

}  // namespace simmer::chain
