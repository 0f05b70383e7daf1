#include "runtime/fusion/run.h"

#include <algorithm>
#include <numeric>

#include "runtime/fusion/exposure.h"

namespace simmer::fusion {
namespace {

using chain::Function;
using chain::Node;
using chain::Program;
using chain::SlotType;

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

Ranges Run::ranges_of(const Operand& operand, const Instruction& instruction) {
  const auto& [access, addresses] = operand.placement;
  Ranges ranges;
  for (std::size_t lane = 0; lane < operand.tensors.size(); ++lane) {
    const std::int64_t span = operand.type.is_dense() ? instruction.elements[lane] : access.span();
    ranges.add(addresses[lane], span * c10::elementSize(operand.type.dtype));
  }
  ranges.sort();
  return ranges;
}

bool Run::may_follow(const Instruction& instruction) const {
  const Function& function = *instruction.function;
  if (size() == Program::kMostNodes || instruction.elements != launch_.elements ||
      function.has(Function::kOnLists) != program_.is_on_lists() ||
      (instruction.has_mask() && program_.find(Function::kDropsOut) < size()) ||
      (instruction.anchored && instruction.operands.empty())) {  // it has no port for earlier ops
    return false;
  }
  if (program_.anchor) {
    return program_.anchor->ports.result != chain::Ports::kNone && instruction.variant == 0;
  }
  return program_.columns == 0 || instruction.variant == 0 ||
         (!instruction.anchored && instruction.variant == program_.columns);
}

int Run::slot_of(const Operand& operand, Fit& fit) const {
  const auto count = static_cast<int>(slots_.size());
  const bool may_be_known = !operand.type.is_new && !operand.placement.access.is_window();
  for (int slot = 0; slot < count && may_be_known; ++slot) {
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
    return may_be_known && is_same_view(operand, other->type, other->placement);
  });
  const auto index = static_cast<int>(known - fit.added.begin());
  if (known == fit.added.end()) {
    fit.step.added[index] = operand.type;
    fit.added.push_back(&operand);
  }
  return count + index;
}

bool Run::writes(const Ranges& memory) const {
  return memory.overlap(anchor_writes_) || std::ranges::any_of(slots_, [&](const Slot& slot) {
           return slot.last_write >= 0 && !slot.is_reused && memory.overlap(slot.ranges);
         });
}

bool Run::uses(const Ranges& memory, int but_for_slot) const {
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    const Slot& own = slots_[slot];
    if (slot != but_for_slot && (own.is_loaded || !own.is_reused) && memory.overlap(own.ranges)) {
      return true;
    }
  }
  return memory.overlap(anchor_reads_) || memory.overlap(anchor_writes_);
}

bool Run::needs(const Ranges& memory) const {
  Fit fit;
  return !empty() && judge_new(memory, false, fit) != Verdict::kJoins;
}

bool Run::is_reread(int slot) const {
  return slot < slots_before_anchor_ && slots_[slot].is_loaded && program_.anchor->rereads;
}

/// Another view of what the run has written would need other threads' elements. Nothing but the
/// ports passes through an anchor.
Run::Verdict Run::judge_reads(const Instruction& instruction, const Fit& fit) const {
  for (const Operand* operand : fit.added) {
    if (!empty() && !operand->type.is_new && operand != &instruction.result &&
        writes(ranges_of(*operand, instruction))) {
      return Verdict::kApart;
    }
  }
  const auto is_behind_anchor = [&](int slot) {
    return slot != Node::kNumber && slot < slots_before_anchor_ &&
           program_.last_write(slot, program_.head_size()) >= 0;
  };
  const Node& node = fit.step.node;
  return is_behind_anchor(node.result) || std::ranges::any_of(node.used(), is_behind_anchor)
             ? Verdict::kApart
             : Verdict::kJoins;
}

/// No other view may see the memory that a slot writes.
Run::Verdict Run::judge_write(const Instruction& instruction, const Fit& fit) const {
  const int written = fit.step.node.result;
  const auto count = static_cast<int>(slots_.size());
  if (written < count && slots_[written].last_write >= 0) {
    return Verdict::kJoins;
  }
  const Ranges ranges = ranges_of(instruction.result, instruction);
  bool is_shared = instruction.result.type.repeats || ranges.overlap_one_another() ||
                   is_reread(written) || uses(ranges, written);
  for (int i = 0; i < std::ssize(fit.added) && !is_shared; ++i) {
    is_shared = count + i != written && ranges.overlap(ranges_of(*fit.added[i], instruction));
  }
  return is_shared ? Verdict::kApart : Verdict::kJoins;
}

/// Whatever new memory overlaps has been freed. `is_in_step` says that it is a dense slot, so that
/// a thread reads an element of any other before it writes the same element of this one.
Run::Verdict Run::judge_new(const Ranges& memory, bool is_in_step, Fit& fit) const {
  bool clashes = memory.overlap(anchor_reads_) || memory.overlap(anchor_writes_);
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    if (!memory.overlap(slots_[slot].ranges)) {
      continue;
    }
    if (program_.is_on_lists()) {
      return Verdict::kApart;  // its other lanes may be alive
    }
    fit.reused |= 1ULL << slot;
    const bool may_be_both = is_in_step && program_.slots[slot].is_dense() &&
                             slots_[slot].ranges == memory && !is_reread(slot);
    clashes = clashes || (slots_[slot].is_loaded && !may_be_both);
  }
  return clashes ? Verdict::kClashes : Verdict::kJoins;
}

Run::Verdict Run::judge_anchor(const AnchorCall& call, Fit& fit) const {
  if (writes(call.reads) || uses(call.writes)) {
    return Verdict::kApart;
  }
  Verdict verdict = judge_new(call.allocated, false, fit);
  for (const Slot& slot : slots_) {
    if (call.anchor->rereads && slot.is_loaded) {
      verdict = std::max(verdict, slot.is_reused ? Verdict::kClashes : Verdict::kJoins);
      verdict = std::max(verdict, slot.last_write >= 0 ? Verdict::kApart : Verdict::kJoins);
    }
  }
  return verdict;
}

Run::Fit Run::fit(Instruction& instruction) const {
  Fit fit;
  const bool is_located =
      (order_ && instruction.locate_in(*order_, program_.columns)) || instruction.locate();
  if (!is_located || (!empty() && !may_follow(instruction))) {
    return fit;
  }
  Node& node = fit.step.node;
  node.function = instruction.function;
  fit.step.variant = instruction.variant;
  for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
    const Operand& operand = instruction.operands[i];
    node.operands[i] = operand.tensors.empty() ? Node::kNumber : slot_of(operand, fit);
  }
  node.result = slot_of(instruction.result, fit);
  node.mask = instruction.has_mask() ? slot_of(instruction.mask, fit) : Node::kNoMask;
  const auto operands =
      std::ranges::count(program_.slots, false, &SlotType::is_new) +
      std::ranges::count_if(fit.added, [](auto* one) { return !one->type.is_new; });
  if (operands > Program::kMostOperands) {
    return fit;
  }
  fit.verdict = judge_reads(instruction, fit);
  const auto& anchored = instruction.anchored;
  if (anchored) {
    fit.verdict = std::max(fit.verdict, judge_anchor(*anchored, fit));
  }
  if (!instruction.makes_results()) {
    fit.verdict = std::max(fit.verdict, judge_write(instruction, fit));
  }
  for (const Operand* operand : fit.added) {
    if (operand->type.is_new && !empty()) {
      const bool is_in_step = operand->type.is_dense() && !(anchored && anchored->anchor->rereads);
      fit.verdict =
          std::max(fit.verdict, judge_new(ranges_of(*operand, instruction), is_in_step, fit));
    }
  }
  return fit;
}

Run::Fit Run::fit_ahead(const Ranges& read, const Ranges& written, bool is_new) const {
  Fit fit;
  if (!writes(read) && (is_new || !uses(written))) {
    fit.verdict = is_new ? judge_new(written, false, fit) : Verdict::kJoins;
  }
  return fit;
}

void Run::note_reuse(const Fit& fit) {
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    slots_[slot].is_reused |= ((fit.reused >> slot) & 1) != 0;
  }
}

void Run::append(const Instruction& instruction, const Fit& fit) {
  if (empty()) {
    Exposure::start(instruction.device().type());
    launch_.elements = instruction.elements;
  }
  note_reuse(fit);
  for (const Operand* operand : fit.added) {
    program_.slots.push_back(operand->type);
    launch_.slots.push_back(operand->placement);
    Slot& slot = slots_.emplace_back(Slot{ranges_of(*operand, instruction)});
    slot.is_loaded = !operand->type.is_new && operand != &instruction.result;
    for (const at::Tensor& tensor : operand->type.is_new ? operand->tensors : at::TensorList()) {
      slot.storages.push_back(tensor.unsafeGetTensorImpl()->unsafe_storage().getWeakStorageImpl());
    }
  }
  const Node& node = fit.step.node;
  slots_[node.result].last_write = size();
  if (instruction.has_mask()) {
    slots_[node.mask].last_write = size();
    launch_.philox = instruction.philox;
  }
  if (const auto& call = instruction.anchored) {
    program_.anchor = call->anchor;
    launch_.anchored = call->launches;
    slots_before_anchor_ = node.result;
    anchor_reads_ = call->reads;
    anchor_writes_ = call->writes;
    anchor_writes_.add(call->allocated);
    anchor_writes_.sort();
  } else if (instruction.variant != 0) {
    program_.columns = instruction.variant;
  }
  order_ = instruction.order;
  launch_.numbers.insert(launch_.numbers.end(), instruction.numbers.begin(),
                         instruction.numbers.end());
  program_.nodes.push_back(node);
}

void Run::clear() {
  Exposure::stop();
  program_.slots.clear();
  program_.nodes.clear();
  program_.columns = 0;
  program_.anchor.reset();
  launch_.slots.clear();
  launch_.numbers.clear();
  launch_.anchored.reset();
  slots_.clear();
  order_.reset();
  slots_before_anchor_ = 0;
  anchor_reads_ = anchor_writes_ = {};
}

bool Run::is_wanted(int slot, std::size_t lane) const {
  const Slot& own = slots_[slot];
  if (own.last_write < 0 || own.is_reused || own.ranges.empty()) {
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
    const int writer = slots_[slot].last_write;
    for (std::size_t lane = 0; lane < launch_.stores.size(); ++lane) {
      if (is_wanted(slot, lane)) {
        launch_.stores[lane] |= 1ULL << Program::store_bit(program_.nodes[writer], writer, slot);
      }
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
