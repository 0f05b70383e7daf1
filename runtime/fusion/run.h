#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/util/intrusive_ptr.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "references/chain/plan.h"
#include "runtime/fusion/instruction.h"
#include "runtime/fusion/ranges.h"

namespace simmer::fusion {

/// What an instruction adds to a program.
struct Step {
  bool operator==(const Step&) const = default;

  chain::Node node;
  /// The types of the slots that it is the first to use.
  std::array<chain::SlotType, chain::Function::kMostOperands + 1> added{};
  std::int64_t variant = 0;  // the instruction's
};

/// Ops that have followed one another, and that one kernel could run in place of their launches.
///
/// It keeps addresses, and no tensor or storage alive. Memory is thus freed, reused and accumulated
/// into exactly as on stock, and dependences are judged by ranges of addresses.
class Run {
 public:
  /// From best to worst.
  enum class Verdict : std::uint8_t {
    kJoins,
    /// It would, but new memory lies where the kernel still has to use a tensor that has died.
    kClashes,
    kApart
  };

  /// How an instruction relates to the run.
  struct Fit {
    Verdict verdict = Verdict::kApart;
    Step step;
    c10::SmallVector<const Operand*, chain::Function::kMostOperands + 1> added;
    /// A bit for each slot whose memory the allocator has given to the instruction.
    std::uint64_t reused = 0;
  };

  bool empty() const { return program_.nodes.empty(); }
  int size() const { return static_cast<int>(program_.nodes.size()); }
  std::int64_t elements() const;

  /// Locates the instruction, in the order of the op before it if that can be.
  Fit fit(Instruction& instruction) const;
  /// `fit` must be the instruction's, with nothing appended since.
  void append(const Instruction& instruction, const Fit& fit);
  void clear();

  /// Whether an op may launch ahead of the run, which then must hear of it. `is_new` says that it
  /// has just allocated what it writes.
  Fit fit_ahead(const Ranges& read, const Ranges& written, bool is_new) const;
  void note_reuse(const Fit& fit);
  /// Whether the launch will use some of this memory, even if its tensor has died.
  bool needs(const Ranges& memory) const;

  /// The launch of all its ops, which stores whatever anyone could still read.
  const chain::Launch& launch();
  /// With the results marked as kept that a launch would store now.
  const chain::Program& program();

 private:
  struct Slot {
    Ranges ranges;
    chain::PerLane<c10::weak_intrusive_ptr<c10::StorageImpl>> storages;  // if it is new
    bool is_loaded = false;
    int last_write = -1;
    /// Its memory has been freed, and holds something later.
    bool is_reused = false;
  };

  static Ranges ranges_of(const Operand& operand, const Instruction& instruction);
  bool may_follow(const Instruction& instruction) const;
  int slot_of(const Operand& operand, Fit& fit) const;
  bool writes(const Ranges& memory) const;
  bool uses(const Ranges& memory, int but_for_slot = -1) const;
  /// Whether a thread may read the slot's element after another has stored a result for it.
  bool is_reread(int slot) const;
  Verdict judge_reads(const Instruction& instruction, const Fit& fit) const;
  Verdict judge_write(const Instruction& instruction, const Fit& fit) const;
  Verdict judge_new(const Ranges& memory, bool is_in_step, Fit& fit) const;
  Verdict judge_anchor(const AnchorCall& call, Fit& fit) const;
  bool is_wanted(int slot, std::size_t lane) const;

  chain::Program program_;
  chain::Launch launch_;
  std::vector<Slot> slots_;
  std::optional<chain::Order> order_;  // of the last op
  // Of the anchor.
  int slots_before_anchor_ = 0;
  Ranges anchor_reads_;
  Ranges anchor_writes_;
};

}  // namespace simmer::fusion
