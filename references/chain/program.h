#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "references/chain/access.h"
#include "references/chain/function.h"
#include "references/core/case.h"

namespace simmer::chain {

/// One op of a chain. It reads and writes *slots*, each of which is one view of some memory.
struct Node {
  static constexpr std::int16_t kNumber = -1;

  std::span<const std::int16_t> used() const {
    return {operands.data(), function->operands.size()};
  }
  int numbers() const { return static_cast<int>(std::ranges::count(used(), kNumber)); }
  /// The overload that computes it. Null if its function has none that writes such a result.
  const Form* form(bool has_new_result) const;
  bool operator==(const Node&) const = default;

  const Function* function = nullptr;
  std::array<std::int16_t, Function::kMostOperands> operands{};  // slots, or kNumber
  std::int16_t result = 0;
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
///
/// In a case it reads like "t0=mul(x0,#);r1=add(t0,x1,#);x1=relu(x1)". x is an input, y a
/// destination that is no input, r a new result, t one that dies within the chain, and # a number.
struct Program {
  static constexpr int kMostNodes = 32;
  /// Slots that are not new. A thread has an element of each in its registers at once.
  static constexpr int kMostOperands = 12;

  /// Throws std::invalid_argument for a case that is no valid program.
  static Program of(const Case& c);
  /// A case that stands for all calls with about that many elements, a multiple of 256.
  Case representative(c10::Device device, std::int64_t elements) const;

  /// The attribute of a case that stands for a text. Throws std::invalid_argument past a limit.
  static std::int64_t attribute_for(std::string_view text);
  static std::string text_at(std::int64_t attribute);

  bool is_on_lists() const { return nodes.front().function->has(Function::kOnLists); }
  /// Whether the first node to use the slot reads it.
  bool is_loaded(int slot) const;
  /// The last node to write the slot, or -1.
  int last_write(int slot) const;
  bool is_kept(int slot) const { return ((kept >> slot) & 1) != 0; }
  int numbers() const;
  at::ScalarType common_dtype(const Node& node) const;
  /// The index of each slot among a call's inputs, else its destinations, else its new results.
  std::vector<int> places() const;
  /// The names of its functions, with `separator` between them.
  std::string names(std::string_view separator) const;
  std::string text() const;

  bool operator==(const Program&) const = default;

  std::vector<SlotType> slots;
  std::vector<Node> nodes;
  /// A bit for each new slot that usually outlives the chain. A kernel can store any of them.
  std::uint64_t kept = 0;
};

/// The sizes of the loop in a chain's case.
c10::IntArrayRef loop_sizes(const Case& c);
/// Throws std::invalid_argument if an operand of the case has none.
Access access_in(const Case& c, const TensorSpec& spec);

}  // namespace simmer::chain
