#include "runtime/fusion/run.h"

#include <algorithm>
#include <numeric>

#include "runtime/fusion/exposure.h"

namespace simmer::fusion {
namespace {

using chain::Node;
using chain::Program;
using chain::SlotType;

/// Both must be in ascending order.
bool overlap(const auto& some, const auto& others) {
  for (auto a = some.begin(), b = others.begin(); a != some.end() && b != others.end();) {
    if (a->second <= b->first) {
      ++a;
    } else if (b->second <= a->first) {
      ++b;
    } else {
      return true;
    }
  }
  return false;
}

bool overlaps_itself(const auto& ranges) {
  return std::ranges::adjacent_find(ranges, [](const auto& a, const auto& b) {
           return b.first < a.second;
         }) != ranges.end();
}

c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

bool is_same_view(const Operand& operand, SlotType type, const chain::Placement& placement) {
  type.is_new = operand.type.is_new;
  return operand.type == type && operand.placement == placement;
}

}  // namespace

std::int64_t Run::elements() const {
  return std::accumulate(launch_.elements.begin(), launch_.elements.end(), std::int64_t{0});
}

Run::Ranges Run::ranges_of(const Operand& operand, const Instruction& instruction) {
  const auto& [access, addresses] = operand.placement;
  const std::size_t size = c10::elementSize(operand.type.dtype);
  Ranges ranges;
  for (std::size_t lane = 0; lane < addresses.size(); ++lane) {
    const std::int64_t span = operand.type.is_dense() ? instruction.elements[lane] : access.span();
    ranges.emplace_back(addresses[lane], addresses[lane] + (span * size));
  }
  std::ranges::sort(ranges);
  return ranges;
}

int Run::slot_of(const Operand& operand, Fit& fit) const {
  const auto count = static_cast<int>(slots_.size());
  for (int slot = 0; slot < count && !operand.type.is_new; ++slot) {
    // Another tensor at the address of a dead result is not that result.
    const auto& storages = slots_[slot].storages;
    if (!slots_[slot].is_reused &&
        is_same_view(operand, program_.slots[slot], launch_.slots[slot]) &&
        (storages.empty() ||
         std::ranges::equal(storages, operand.tensors, [](const auto& weak, const auto& tensor) {
           return weak._unsafe_get_target() == storage_of(tensor);
         }))) {
      return slot;
    }
  }
  const auto known = std::ranges::find_if(fit.added, [&](const Operand* other) {
    return !operand.type.is_new && is_same_view(operand, other->type, other->placement);
  });
  const auto index = static_cast<int>(known - fit.added.begin());
  if (known == fit.added.end()) {
    fit.step.added[index] = operand.type;
    fit.added.push_back(&operand);
  }
  return count + index;
}

/// Another view of what the run has written would need other threads' elements.
Run::Verdict Run::judge_reads(const Instruction& instruction, const Fit& fit) const {
  for (const Operand* operand : fit.added) {
    if (operand == &instruction.result || slots_.empty()) {
      continue;
    }
    const Ranges ranges = ranges_of(*operand, instruction);
    for (const Slot& slot : slots_) {
      if (slot.last_write >= 0 && overlap(ranges, slot.ranges)) {
        return Verdict::kApart;
      }
    }
  }
  return Verdict::kJoins;
}

/// No other view may see the memory that a slot writes.
Run::Verdict Run::judge_write(const Instruction& instruction, const Fit& fit) const {
  const int written = fit.step.node.result;
  const auto count = static_cast<int>(slots_.size());
  if (written < count && slots_[written].last_write >= 0) {
    return Verdict::kJoins;
  }
  const Ranges ranges = ranges_of(instruction.result, instruction);
  bool is_shared = overlaps_itself(ranges);
  for (int slot = 0; slot < count + std::ssize(fit.added) && !is_shared; ++slot) {
    is_shared = slot != written &&
                (slot < count ? overlap(ranges, slots_[slot].ranges)
                              : overlap(ranges, ranges_of(*fit.added[slot - count], instruction)));
  }
  return is_shared ? Verdict::kApart : Verdict::kJoins;
}

/// Whatever a new result overlaps has been freed.
Run::Verdict Run::judge_new_result(const Instruction& instruction, Fit& fit) const {
  const Operand& result = instruction.result;
  const Ranges ranges = ranges_of(result, instruction);
  Verdict verdict = Verdict::kJoins;
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    if (!overlap(ranges, slots_[slot].ranges)) {
      continue;
    }
    if (program_.is_on_lists()) {
      return Verdict::kApart;  // its other lanes may be alive
    }
    fit.reused |= 1ULL << slot;
    // A thread reads an element before it writes one, so the very same bytes may be both.
    if (slots_[slot].is_loaded &&
        (!program_.slots[slot].is_dense() || slots_[slot].ranges != ranges)) {
      verdict = Verdict::kClashes;
    }
  }
  return verdict;
}

Run::Fit Run::fit(const Instruction& instruction) const {
  Fit fit;
  if (!empty() &&
      (size() == Program::kMostNodes || instruction.elements != launch_.elements ||
       instruction.function->has(chain::Function::kOnLists) != program_.is_on_lists())) {
    return fit;
  }
  Node& node = fit.step.node;
  node.function = instruction.function;
  for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
    const Operand& operand = instruction.operands[i];
    node.operands[i] = operand.tensors.empty() ? Node::kNumber : slot_of(operand, fit);
  }
  node.result = slot_of(instruction.result, fit);
  const auto operands = std::ranges::count(program_.slots, false, &SlotType::is_new) +
                        std::ssize(fit.added) - int{instruction.makes_results()};
  if (operands <= Program::kMostOperands && judge_reads(instruction, fit) == Verdict::kJoins) {
    fit.verdict = instruction.makes_results() ? judge_new_result(instruction, fit)
                                              : judge_write(instruction, fit);
  }
  return fit;
}

void Run::append(const Instruction& instruction, const Fit& fit) {
  if (empty()) {
    Exposure::start(instruction.device().type());
    launch_.elements = instruction.elements;
  }
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    slots_[slot].is_reused |= ((fit.reused >> slot) & 1) != 0;
  }
  for (const Operand* operand : fit.added) {
    program_.slots.push_back(operand->type);
    launch_.slots.push_back(operand->placement);
    Slot& slot = slots_.emplace_back(Slot{ranges_of(*operand, instruction)});
    slot.is_loaded = operand != &instruction.result;
    for (const at::Tensor& tensor : operand->type.is_new ? operand->tensors : at::TensorList()) {
      slot.storages.push_back(tensor.unsafeGetTensorImpl()->unsafe_storage().getWeakStorageImpl());
    }
  }
  slots_[fit.step.node.result].last_write = size();
  launch_.numbers.insert(launch_.numbers.end(), instruction.numbers.begin(),
                         instruction.numbers.end());
  program_.nodes.push_back(fit.step.node);
}

void Run::clear() {
  Exposure::stop();
  program_.slots.clear();
  program_.nodes.clear();
  launch_.slots.clear();
  launch_.numbers.clear();
  slots_.clear();
}

bool Run::is_wanted(int slot, std::size_t lane) const {
  const Slot& own = slots_[slot];
  if (own.last_write < 0 || own.is_reused) {
    return false;
  }
  if (own.storages.empty() || !own.storages[lane].expired()) {
    return true;
  }
  // The thread that has seen its address may be another, which has then let it die.
  std::atomic_thread_fence(std::memory_order_acquire);
  return Exposure::has_seen(own.storages[lane]._unsafe_get_target());
}

const chain::Launch& Run::launch() {
  launch_.nodes = size();
  launch_.stores.assign(launch_.elements.size(), 0);
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    for (std::size_t lane = 0; lane < launch_.stores.size(); ++lane) {
      launch_.stores[lane] |= is_wanted(slot, lane) ? 1U << slots_[slot].last_write : 0;
    }
  }
  return launch_;
}

const Program& Run::program() {
  program_.kept = 0;
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    program_.kept |= std::uint64_t{program_.slots[slot].is_new && is_wanted(slot, 0)} << slot;
  }
  return program_;
}

}  // namespace simmer::fusion
