#include "references/chain/program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "references/core/op.h"

namespace simmer::chain {

const Form* Node::form(bool has_new_result) const {
  const bool is_in_place = function->has(Function::kOverwrites) || result == operands[0];
  const Form::Target written = is_in_place ? Form::kInPlace : Form::kOut;
  return function->form(has_new_result ? Form::kNew : written);
}

at::ScalarType common_dtype(const Function& function, std::span<const SlotType> operands,
                            at::ScalarType destination) {
  constexpr auto kNone = at::ScalarType::Undefined;
  std::array common{kNone, kNone};  // of the tensors with dimensions, and of those without
  bool is_mixed = false;
  at::ScalarType first = kNone;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const at::ScalarType dtype = operands[i].dtype;
    const bool is_mask = function.operands[i] == 'm';
    if (dtype == kNone || (dtype == at::kBool && (is_mask || function.has(Function::kPromotes)))) {
      continue;
    }
    if (is_mask || !is_training_dtype(dtype)) {
      return kNone;
    }
    first = first == kNone ? dtype : first;
    is_mixed = is_mixed || dtype != first;
    at::ScalarType& own = common[operands[i].is_zero_dim ? 1 : 0];
    own = own == kNone ? dtype : c10::promoteTypes(own, dtype);
  }
  if (function.dtype != kNone || function.has(Function::kOverwrites)) {
    return function.dtype != kNone ? function.dtype : destination;
  }
  if (is_mixed && !function.has(Function::kPromotes)) {
    return kNone;
  }
  return common[0] != kNone ? common[0] : common[1];
}

int Program::find(unsigned traits) const {
  const auto has_one = [&](const Node& node) { return (node.function->traits & traits) != 0; };
  return static_cast<int>(std::ranges::find_if(nodes, has_one) - nodes.begin());
}

Program Program::head() const {
  Program head{.nodes = {nodes.begin(), nodes.begin() + head_size()}};
  while (head.slots.size() < slots.size()) {
    const auto slot = static_cast<int>(head.slots.size());
    if (!head.is_loaded(slot) && head.last_write(slot) < 0) {
      break;
    }
    head.slots.push_back(slots[slot]);
  }
  return head;
}

bool Program::is_loaded(int slot, int first) const {
  const auto user = std::find_if(nodes.begin() + first, nodes.end(), [&](const Node& node) {
    return node.reads(slot) || node.writes(slot);
  });
  return user != nodes.end() && user->reads(slot);
}

int Program::last_write(int slot, int end) const {
  int index = std::min<int>(end, std::ssize(nodes)) - 1;
  while (index >= 0 && !nodes[index].writes(slot)) {
    --index;
  }
  return index;
}

bool Program::is_window(int slot) const {
  return std::ranges::any_of(nodes, [&](const Node& node) {
    return node.function->operands.starts_with('p') && node.reads(slot);
  });
}

int Program::numbers() const {
  int count = 0;
  for (const Node& node : nodes) {
    count += node.numbers();
  }
  return count;
}

at::ScalarType Program::common_dtype(const Node& node) const {
  c10::SmallVector<SlotType, Function::kMostOperands> types;
  for (const int slot : node.used()) {
    types.push_back(slot == Node::kNumber ? SlotType() : slots[slot]);
  }
  return chain::common_dtype(*node.function, {types.data(), types.size()},
                             slots[node.result].dtype);
}

std::vector<int> Program::places() const {
  std::vector<int> places;
  int inputs = 0;
  int destinations = 0;
  int results = 0;
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    if (slots[slot].is_new) {
      places.push_back(results++);
    } else {
      places.push_back(is_loaded(slot) ? inputs++ : destinations);
      destinations += last_write(slot) >= 0 ? 1 : 0;
    }
  }
  return places;
}

std::string_view Program::name_of(const Node& node) const {
  return node.function->has(Function::kAnchors) ? std::string_view(anchor->c.op->name())
                                                : node.function->name;
}

std::string Program::names(std::string_view separator) const {
  std::vector<std::string_view> names;
  names.reserve(nodes.size());
  for (const Node& node : nodes) {
    names.push_back(name_of(node));
  }
  return fmt::format("{}", fmt::join(names, separator));
}

std::string Program::text() const {
  const std::vector<int> indices = places();
  const auto word_for = [&](int slot) -> std::string {
    if (slot == Node::kNumber) {
      return "#";
    }
    const char operand = is_loaded(slot) ? 'x' : 'y';
    const char result = is_kept(slot) ? 'r' : 't';
    return fmt::format("{}{}", slots[slot].is_new ? result : operand, indices[slot]);
  };
  std::string text;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    const Node& node = nodes[index];
    text += (index == 0 ? "" : ";") + word_for(node.result);
    if (const SlotType& type = slots[node.result];
        type.is_new && type.rank > 1 && last_write(node.result, index) < 0) {
      text += fmt::format("{}{}", type.repeats ? ':' : '/', int{type.rank});
    }
    if (node.mask != Node::kNoMask) {
      text += "," + word_for(node.mask);
    }
    std::vector<std::string> operands(node.used().size());
    std::ranges::transform(node.used(), operands.begin(), word_for);
    text += fmt::format("={}({})", name_of(node), fmt::join(operands, ","));
  }
  return text;
}

}  // namespace simmer::chain
