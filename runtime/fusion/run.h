#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/util/intrusive_ptr.h>

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "references/chain/plan.h"
#include "runtime/fusion/instruction.h"

namespace simmer::fusion {

/// What an instruction adds to a program.
struct Step {
  bool operator==(const Step&) const = default;

  chain::Node node;
  /// The types of the slots that it is the first to use.
  std::array<chain::SlotType, chain::Function::kMostOperands + 1> added{};
};

/// Ops that have followed one another, and that one kernel could run in place of their launches.
///
/// It keeps addresses, and no tensor or storage alive. Memory is thus freed, reused and accumulated
/// into exactly as on stock, and dependences are judged by ranges of addresses.
class Run {
 public:
  enum class Verdict : std::uint8_t {
    kJoins,
    /// It would, but its new result lies where the kernel still has to read an input that has died.
    kClashes,
    kApart
  };

  /// How an instruction relates to the run.
  struct Fit {
    Verdict verdict = Verdict::kApart;
    Step step;
    c10::SmallVector<const Operand*, chain::Function::kMostOperands + 1> added;
    /// A bit for each slot whose memory the allocator has given to the new result.
    std::uint64_t reused = 0;
  };

  bool empty() const { return program_.nodes.empty(); }
  int size() const { return static_cast<int>(program_.nodes.size()); }
  std::int64_t elements() const;

  /// The instruction must have been located.
  Fit fit(const Instruction& instruction) const;
  /// `fit` must be the instruction's, with nothing appended since.
  void append(const Instruction& instruction, const Fit& fit);
  void clear();

  /// The launch of all its ops, which stores whatever anyone could still read.
  const chain::Launch& launch();
  /// With the results marked as kept that a launch would store now.
  const chain::Program& program();

 private:
  using Ranges = chain::PerLane<std::pair<std::uintptr_t, std::uintptr_t>>;

  struct Slot {
    Ranges ranges;                                                       // in ascending order
    chain::PerLane<c10::weak_intrusive_ptr<c10::StorageImpl>> storages;  // if it is new
    bool is_loaded = false;
    int last_write = -1;
    /// Its memory has been freed, and holds a later result.
    bool is_reused = false;
  };

  static Ranges ranges_of(const Operand& operand, const Instruction& instruction);
  int slot_of(const Operand& operand, Fit& fit) const;
  Verdict judge_reads(const Instruction& instruction, const Fit& fit) const;
  Verdict judge_write(const Instruction& instruction, const Fit& fit) const;
  Verdict judge_new_result(const Instruction& instruction, Fit& fit) const;
  bool is_wanted(int slot, std::size_t lane) const;

  chain::Program program_;
  chain::Launch launch_;
  std::vector<Slot> slots_;
};

}  // namespace simmer::fusion
