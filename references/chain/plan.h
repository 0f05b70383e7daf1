#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>
#include <vector>

#include "references/chain/program.h"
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
  /// A bit for each node whose result is stored.
  PerLane<std::uint32_t> stores;
  std::vector<Placement> slots;
  std::vector<PerLane<float>> numbers;
};

/// The device's handles.
struct Stream {
  bool operator==(const Stream&) const = default;

  void* context = nullptr;
  void* handle = nullptr;
};

/// What a kernel gets for a function's number.
inline float kernel_number(const Function& function, double number) {
  return static_cast<float>(function.has(Function::kInvertsNumber) ? 1 / number : number);
}

/// A plan for a program, whatever its sizes. It reads all that it needs of an element before it
/// stores any result for that element, but goes through the elements in any order.
class ChainPlan : public Plan {
 public:
  explicit ChainPlan(const Case& c) : case_(c), program_(Program::of(c)) {}

  /// For trials. The job's calls go through launch().
  Outputs run(const Call& call, Memory& memory) const final;

  /// Returns the driver's error, or 0. It takes none of torch's locks and none of the device's
  /// memory, so it may run on any thread and inside any call of the driver.
  virtual int launch(const Launch& launch, Stream stream) const noexcept = 0;

 protected:
  const Program& program() const { return program_; }

 private:
  virtual Stream current_stream(c10::Device device) const = 0;

  Case case_;
  Program program_;
};

}  // namespace simmer::chain
