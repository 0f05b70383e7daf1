#include "references/chain/program.h"

#include <c10/util/strides.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>

#include "references/core/op.h"
#include "references/core/text.h"

namespace simmer::chain {
namespace {

void require(bool holds, const char* what) {
  if (!holds) {
    throw std::invalid_argument(fmt::format("a chain needs {}", what));
  }
}

/// The texts that attributes stand for. Attribute 0 is none.
struct Texts {
  static constexpr std::size_t kMost = 1 << 16;

  static Texts& all() {
    static auto* const texts = new Texts;
    return *texts;
  }

  std::mutex mutex;
  std::map<std::string, std::int64_t, std::less<>> attributes;
  std::vector<std::string_view> texts{""};
};

/// Reads a case's program, node by node.
class Parser {
 public:
  explicit Parser(const Case& c) : case_(c) {}

  void add_node(std::string_view text) {
    const auto [target, call] = split_once(text, '=');
    const auto [name, rest] = split_once(call, '(');
    Node node{&function_named(name)};
    const auto words = split(split_once(rest, ')').first, ',');
    require(words.size() == node.function->operands.size(), "each function's number of operands");
    for (std::size_t i = 0; i < words.size(); ++i) {
      const char kind = node.function->operands[i];
      const bool is_number = words[i] == "#";
      require(std::string_view(is_number ? "nwex" : "tmsx").find(kind) != std::string_view::npos,
              "tensors and numbers where its functions take them");
      node.operands[i] = is_number ? Node::kNumber : slot_named(words[i]);
    }
    const bool is_new = !slots_.contains(target) && target.find_first_of("rt") == 0;
    node.result = is_new ? add_result(target, node) : slot_named(target);
    check(node, is_new);
    program.nodes.push_back(node);
  }

  Program program;

 private:
  std::int16_t add_slot(std::string_view name, SlotType type) {
    require(std::ssize(program.slots) < Program::kMostNodes + Program::kMostOperands,
            "fewer tensors");
    program.slots.push_back(type);
    return slots_[name] = static_cast<std::int16_t>(program.slots.size() - 1);
  }

  std::int16_t add_result(std::string_view name, Node node) {
    node.result = add_slot(name, {.is_new = true});
    program.slots.back().dtype = result_dtype(*node.function, program.common_dtype(node));
    program.kept |= std::uint64_t{name.starts_with('r')} << node.result;
    return node.result;
  }

  std::int16_t slot_named(std::string_view name) {
    if (const auto known = slots_.find(name); known != slots_.end()) {
      return known->second;
    }
    require(name.find_first_of("xy") == 0, "each result to be computed before it is read");
    const auto index = static_cast<std::size_t>(parse_integer(name.substr(1)));
    const bool is_input = name.starts_with('x');
    require(index < (is_input ? case_.inputs.size() : case_.destinations.size()), "more tensors");
    const TensorSpec& spec = is_input ? case_.inputs[index] : case_.destinations[index].spec;
    return add_slot(name, SlotType::of(spec.dtype, access_in(case_, spec), spec.dim() == 0));
  }

  void check(const Node& node, bool is_new) const {
    const Function& function = *node.function;
    const SlotType& result = program.slots[node.result];
    require(node.form(is_new) != nullptr && !result.repeats &&
                (is_new || is_training_dtype(result.dtype)),
            "results that its functions can write");
    require(program.common_dtype(node) != at::ScalarType::Undefined, "fp32, bf16 or fp16");
    require(program.nodes.empty() || function.has(Function::kOnLists) == program.is_on_lists(),
            "all its functions on lists, or none");
  }

  const Case& case_;
  std::map<std::string_view, std::int16_t> slots_;
};

/// A tensor that is of this type in a loop of `sizes`, which has four dimensions.
TensorSpec spec_for(const SlotType& type, c10::IntArrayRef sizes) {
  if (type.is_zero_dim || type.is_dense()) {
    return TensorSpec::contiguous(type.dtype, type.is_zero_dim ? c10::IntArrayRef() : sizes);
  }
  TensorSpec spec{type.dtype, c10::DimVector(sizes), c10::DimVector(sizes.size(), 0)};
  if (type.rank > 1) {
    // A gap keeps a dimension from merging with the next.
    const std::int64_t gap = type.repeats ? 1 : kWidestPack;
    spec.strides[3] = type.repeats ? 0 : 1;
    spec.strides[2] = (sizes[3] * spec.strides[3]) + gap;
    spec.strides[1] = (sizes[2] * spec.strides[2]) + (type.rank > 3 ? gap : 0);
    spec.strides[0] = (sizes[1] * spec.strides[1]) + (type.rank > 2 ? gap : 0);
  }
  return spec;
}

std::vector<Destination> destinations_of(const Program& program, const auto& spec_of) {
  const std::vector<int> places = program.places();
  std::vector<Destination> destinations;
  for (int slot = 0; slot < std::ssize(places); ++slot) {
    if (!program.slots[slot].is_new && program.last_write(slot) >= 0) {
      destinations.push_back({spec_of(slot, destinations.size()),
                              program.is_loaded(slot) ? places[slot] : Destination::kSeparate});
    }
  }
  return destinations;
}

}  // namespace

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

c10::IntArrayRef loop_sizes(const Case& c) {
  const auto found = std::ranges::find_if(c.inputs, &TensorSpec::dim);
  require(found != c.inputs.end(), "an input with dimensions");
  return found->sizes;
}

Access access_in(const Case& c, const TensorSpec& spec) {
  const c10::IntArrayRef sizes = loop_sizes(c);
  require(spec.defined() && (spec.dim() == 0 || spec.sizes == sizes) && spec.numel() > 0 &&
              spec.alignment == kFullAlignment,
          "aligned tensors of one size");
  const auto order = Order::of(sizes, c10::contiguous_strides(sizes));
  const auto access = order ? order->access(spec.sizes, spec.strides) : std::nullopt;
  require(access.has_value(), "tensors that can be read in packs");
  return access.value_or(Access());
}

Program Program::of(const Case& c) {
  const std::string text = text_at(c.attributes.at(0));
  Parser parser(c);
  for (const std::string_view node : split(text, ';')) {
    require(std::ssize(parser.program.nodes) < kMostNodes, "fewer ops");
    parser.add_node(node);
  }
  const Program& program = parser.program;
  int inputs = 0;
  int operands = 0;
  for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
    inputs += program.is_loaded(slot) ? 1 : 0;
    operands += program.slots[slot].is_new ? 0 : 1;
  }
  require(!program.nodes.empty() && program.text() == text && inputs == std::ssize(c.inputs) &&
              operands <= kMostOperands,
          "its tensors numbered in the order of their use");
  const std::vector<int> places = program.places();
  const auto spec_of = [&](int slot, std::size_t index) {
    require(index < c.destinations.size(), "a destination for each tensor that it writes");
    return program.is_loaded(slot) ? c.inputs[places[slot]] : c.destinations[index].spec;
  };
  require(
      destinations_of(program, spec_of) == c.destinations &&
          std::ranges::none_of(c.destinations, &TensorSpec::may_overlap_itself, &Destination::spec),
      "a destination for each tensor that it writes");
  require(program.kept != 0 || !c.destinations.empty(), "a result");
  return program;
}

Case Program::representative(c10::Device device, std::int64_t elements) const {
  const c10::DimVector sizes =
      is_on_lists() ? c10::DimVector{elements} : c10::DimVector{elements / 256, 2, 2, 64};
  Case c{.op = &op_named("chain"), .device = device, .attributes = {attribute_for(text())}};
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    if (is_loaded(slot)) {
      c.inputs.push_back(spec_for(slots[slot], sizes));
    }
  }
  c.destinations = destinations_of(
      *this, [&](int slot, std::size_t /*index*/) { return spec_for(slots[slot], sizes); });
  return c;
}

std::int64_t Program::attribute_for(std::string_view text) {
  Texts& all = Texts::all();
  const std::scoped_lock lock(all.mutex);
  if (const auto known = all.attributes.find(text); known != all.attributes.end()) {
    return known->second;
  }
  if (all.texts.size() > Texts::kMost) {
    throw std::invalid_argument(fmt::format("a process takes {} chains at most", Texts::kMost));
  }
  const auto added = all.attributes.emplace(text, std::ssize(all.texts)).first;
  all.texts.emplace_back(added->first);
  return added->second;
}

std::string Program::text_at(std::int64_t attribute) {
  Texts& all = Texts::all();
  const std::scoped_lock lock(all.mutex);
  require(attribute > 0 && attribute < std::ssize(all.texts), "a program");
  return std::string(all.texts[attribute]);
}

bool Program::is_loaded(int slot) const {
  for (const Node& node : nodes) {
    if (std::ranges::count(node.used(), slot) > 0) {
      return true;
    }
    if (node.result == slot) {
      break;
    }
  }
  return false;
}

int Program::last_write(int slot) const {
  const auto found = std::ranges::find(nodes.rbegin(), nodes.rend(), slot, &Node::result);
  return static_cast<int>(nodes.rend() - found) - 1;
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

std::string Program::names(std::string_view separator) const {
  std::vector<std::string_view> names;
  names.reserve(nodes.size());
  for (const Node& node : nodes) {
    names.push_back(node.function->name);
  }
  return fmt::format("{}", fmt::join(names, separator));
}

std::string Program::text() const {
  const std::vector<int> indices = places();
  const auto name_of = [&](int slot) -> std::string {
    if (slot == Node::kNumber) {
      return "#";
    }
    const char operand = is_loaded(slot) ? 'x' : 'y';
    const char result = is_kept(slot) ? 'r' : 't';
    return fmt::format("{}{}", slots[slot].is_new ? result : operand, indices[slot]);
  };
  std::string text;
  for (const Node& node : nodes) {
    std::vector<std::string> operands(node.used().size());
    std::ranges::transform(node.used(), operands.begin(), name_of);
    text += fmt::format("{}{}={}({})", text.empty() ? "" : ";", name_of(node.result),
                        node.function->name, fmt::join(operands, ","));
  }
  return text;
}

}  // namespace simmer::chain
