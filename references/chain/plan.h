#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "references/chain/program_case.h"
#include "references/chain/replay.h"
#include "references/core/implementation.h"

namespace simmer::chain {

/// A value for each lane. A chain of plain ops has one lane, and one on lists has one for each
/// place of the lists. A single value stands for all lanes.
template <typename T>
using PerLane = c10::SmallVector<T, 1>;

template <typename T>
T in_lane(const PerLane<T>& values, std::size_t lane) {
  return values[values.size() == 1 ? 0 : lane];
}

/// Where a slot is.
struct Placement {
  bool operator==(const Placement&) const = default;

  Access access;  // in the first lane
  PerLane<std::uintptr_t> addresses;
};

/// One launch of a program's first nodes, which may be all of them. It has only their slots and
/// numbers.
struct Launch {
  int nodes = 0;
  PerLane<std::int64_t> elements;
  /// Program::store_bit() of each result that is stored.
  PerLane<std::uint64_t> stores;
  std::vector<Placement> slots;
  std::vector<PerLane<float>> numbers;
  Philox philox;  // of its dropout
  /// If its anchor is among the nodes.
  std::shared_ptr<const Launches> anchored;
};

/// The device's handles.
struct Stream {
  bool operator==(const Stream&) const = default;

  void* context = nullptr;
  void* handle = nullptr;
};

/// What a kernel gets for a function's number.
inline float kernel_number(const Function& function, double number) {
  if (function.has(Function::kDropsOut)) {
    return static_cast<float>(1 - number);
  }
  return static_cast<float>(function.has(Function::kInvertsNumber) ? 1 / number : number);
}

/// The anchor's own plan. Throws std::runtime_error if it does not suit its case.
std::shared_ptr<const Plan> plan_of(const Anchor& anchor);

/// A plan for a program, whatever its sizes. It reads all that it needs of an element before it
/// stores any result for that element, but goes through the elements in any order. Only an anchor
/// that rereads departs from that, for the nodes before it.
class ChainPlan : public Plan {
 public:
  explicit ChainPlan(const Case& c) : case_(c), program_(program_in(c)) {}

  /// For trials. The job's calls go through launch().
  Outputs run(const Call& call, Memory& memory) const final;

  /// Returns the driver's error, or 0. It takes none of torch's locks and none of the device's
  /// memory, so it may run on any thread and inside any call of the driver.
  virtual int launch(const Launch& launch, Stream stream) const noexcept = 0;
  /// The kind of anchor whose launches it can make, or 0.
  virtual std::int64_t anchor_kind() const = 0;

 protected:
  const Program& program() const { return program_; }

 private:
  virtual Stream current_stream(c10::Device device) const = 0;

  Launch launch_of(CaseCall& bound, Memory& memory) const;
  void make(const Launch& launch) const;

  Case case_;
  Program program_;
  mutable std::once_flag has_anchors_plan_;
  mutable std::shared_ptr<const Plan> anchors_plan_;
};

}  // namespace simmer::chain
