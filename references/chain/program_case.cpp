#include "references/chain/program_case.h"

#include <c10/util/strides.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <stdexcept>

#include "references/chain/row_sums.h"
#include "references/chain/texts.h"
#include "references/core/op.h"
#include "references/core/text.h"

namespace simmer::chain {
namespace {

/// A part of a row must have room beside the others.
constexpr std::int64_t kShortestWindowedRow = 4 * kWidestPack;

void require(bool holds, const char* what) {
  if (!holds) {
    throw std::invalid_argument(fmt::format("a chain needs {}", what));
  }
}

/// Reads a case's program, node by node.
class Parser {
 public:
  /// `own` is the case without the anchor's tensors.
  Parser(const Case& whole, const Case& own, std::shared_ptr<const Anchor> anchor)
      : whole_(whole), own_(own), sizes_(loop_sizes(whole)) {
    program.anchor = std::move(anchor);
  }

  void add_node(std::string_view text) {
    const auto [targets, call] = split_once(text, '=');
    const auto [name, rest] = split_once(call, '(');
    const bool is_anchor = program.anchor && name == program.anchor->c.op->name();
    Node node{is_anchor ? &anchor_function(program.anchor->ports.input != Ports::kNone)
                        : &function_named(name)};
    require(is_anchor == node.function->has(Function::kAnchors), "its anchor's name");
    const auto words = split(split_once(rest, ')').first, ',');
    require(words.size() == node.function->operands.size(), "each function's number of operands");
    for (std::size_t i = 0; i < words.size(); ++i) {
      const char kind = node.function->operands[i];
      const bool is_number = words[i] == "#";
      require(std::string_view(is_number ? "nwex" : "tmsxp").find(kind) != std::string_view::npos,
              "tensors and numbers where its functions take them");
      node.operands[i] = is_number ? Node::kNumber : slot_named(words[i], kind == 'p');
    }
    const auto [target, mask] = split_once(targets, ',');
    const bool is_new = !slots_.contains(target) && target.find_first_of("rt") == 0;
    node.result = is_new ? add_result(target) : slot_named(target, false);
    if (is_new) {
      program.slots[node.result].dtype =
          is_anchor ? anchored_dtype() : result_dtype(*node.function, program.common_dtype(node));
    }
    if (node.function->has(Function::kDropsOut)) {
      node.mask = add_result(mask);
      program.slots[node.mask].dtype = at::kBool;
    }
    is_anchor ? check_anchor(node, is_new) : check(node, is_new);
    program.nodes.push_back(node);
  }

  Program program;

 private:
  std::int16_t add_slot(std::string_view name, SlotType type) {
    require(std::ssize(program.slots) <= Program::kMostNodes + Program::kMostOperands,
            "fewer tensors");
    program.slots.push_back(type);
    return slots_[name] = static_cast<std::int16_t>(program.slots.size() - 1);
  }

  std::int16_t add_result(std::string_view word) {
    SlotType type{.is_new = true};
    const std::size_t mark = word.find_first_of("/:");
    if (mark != std::string_view::npos) {
      const std::int64_t rank = parse_integer(word.substr(mark + 1));
      require(rank > 1 && rank <= std::min<std::int64_t>(Access::kMostDims, std::ssize(sizes_)) &&
                  sizes_.back() % kWidestPack == 0 && has_narrow_indices(),
              "a loop that has its results' dimensions");
      type.rank = static_cast<std::int8_t>(rank);
      type.repeats = word[mark] == ':';
    }
    const std::int16_t slot = add_slot(word.substr(0, mark), type);
    program.kept |= std::uint64_t{word.starts_with('r')} << slot;
    return slot;
  }

  std::int16_t slot_named(std::string_view name, bool is_window) {
    if (const auto known = slots_.find(name); known != slots_.end()) {
      require(!is_window && !program.is_window(known->second), "each part of a row read once");
      return known->second;
    }
    require(name.find_first_of("xy") == 0, "each result to be computed before it is read");
    const auto index = static_cast<std::size_t>(parse_integer(name.substr(1)));
    const bool is_input = name.starts_with('x');
    require(index < (is_input ? own_.inputs.size() : own_.destinations.size()), "more tensors");
    require(!is_window || sizes_.back() >= kShortestWindowedRow, "longer rows");
    const TensorSpec& spec = is_input ? own_.inputs[index] : own_.destinations[index].spec;
    return add_slot(name,
                    SlotType::of(spec.dtype, access_in(whole_, spec, is_window), spec.dim() == 0));
  }

  bool has_narrow_indices() const {
    return c10::multiply_integers(sizes_) <= std::numeric_limits<std::int32_t>::max();
  }

  bool has(unsigned traits) const { return program.find(traits) < std::ssize(program.nodes); }

  at::ScalarType anchored_dtype() const {
    const Anchor& anchor = *program.anchor;
    return anchor.ports.result == Ports::kNone ? anchor.layout().dtype : anchor.ports.result_dtype;
  }

  void check_anchor(const Node& node, bool is_new) const {
    const TensorSpec& layout = program.anchor->layout();
    const auto is_like_port = [&](int slot) {
      return program.slots[slot].is_dense() && program.slots[slot].dtype == layout.dtype;
    };
    require(is_new && program.slots[node.result].is_dense() &&
                is_training_dtype(anchored_dtype()) &&
                std::ranges::all_of(node.used(), is_like_port) &&
                layout.numel() == c10::multiply_integers(sizes_),
            "tensors like its anchor's");
    require(!has(Function::kAnchors | Function::kAddsRows | Function::kOnLists), "one anchor");
    require(!node.used().empty() || program.nodes.empty(), "an input port for the ops before it");
  }

  void check(const Node& node, bool is_new) {
    const Function& function = *node.function;
    const SlotType& result = program.slots[node.result];
    require(node.form(is_new) != nullptr && (result.is_new || !result.repeats) &&
                (is_new || is_training_dtype(result.dtype)),
            "results that its functions can write");
    require(program.common_dtype(node) != at::ScalarType::Undefined, "fp32, bf16 or fp16");
    require(program.nodes.empty() || function.has(Function::kOnLists) == program.is_on_lists(),
            "all its functions on lists, or none");
    if (function.has(Function::kDropsOut)) {
      require(whole_.device.is_cuda() && !has(Function::kDropsOut) && result.is_dense() &&
                  program.slots[node.operands[0]].is_dense() &&
                  program.slots[node.mask].is_dense() &&
                  c10::multiply_integers(sizes_) % kWidestPack == 0 && has_narrow_indices(),
              "one dropout, of whole packs on a GPU");
    }
    check_rows(node);
    check_behind_anchor(node);
  }

  void check_rows(const Node& node) {
    const auto repeats = [&](int slot) {
      return slot == Node::kNumber || program.slots[slot].repeats;
    };
    if (node.function->has(Function::kAddsRows)) {
      program.columns = sizes_.back();
      require(!program.anchor && repeats(node.result) && !repeats(node.operands[0]) &&
                  can_add_rows(c10::multiply_integers(sizes_) / program.columns, program.columns),
              "rows that one warp of stock's adds up");
    } else if (repeats(node.result)) {
      require(program.columns > 0 && std::ranges::all_of(node.used(), repeats),
              "one value for each row where its result has one");
    }
  }

  /// Nothing but the ports passes through the anchor.
  void check_behind_anchor(const Node& node) const {
    if (!has(Function::kAnchors)) {
      return;
    }
    const auto is_apart = [&](int slot) {
      return program.last_write(slot, program.head_size()) < 0;
    };
    require(program.anchor->ports.result != Ports::kNone && is_apart(node.result) &&
                std::ranges::all_of(node.used(), is_apart),
            "its anchor between what comes before it and what comes after");
  }

  const Case& whole_;
  const Case& own_;
  c10::IntArrayRef sizes_;
  std::map<std::string_view, std::int16_t> slots_;
};

/// A tensor that is of this type in a loop of `sizes`, which has four dimensions unless all slots
/// have one.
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

c10::DimVector representative_sizes(const Program& program, std::int64_t elements) {
  if (program.anchor) {
    elements = program.anchor->layout().numel();
  }
  if (program.is_on_lists() ||
      (program.anchor &&
       std::ranges::all_of(program.slots, [](const SlotType& type) { return type.rank == 1; }))) {
    return {elements};
  }
  if (program.columns > 0) {
    return {std::max<std::int64_t>(4, elements / (4 * program.columns)), 2, 2, program.columns};
  }
  // With an anchor of an odd size there is no such case, and this one is not accepted.
  const std::int64_t columns = std::gcd(elements / 4, 64);
  return {elements / (4 * columns), 2, 2, columns};
}

}  // namespace

c10::IntArrayRef loop_sizes(const Case& c) {
  const auto found = std::ranges::find_if(c.inputs, &TensorSpec::dim);
  require(found != c.inputs.end(), "an input with dimensions");
  return found->sizes;
}

Access access_in(const Case& c, const TensorSpec& spec, bool is_window) {
  const c10::IntArrayRef sizes = loop_sizes(c);
  require(spec.defined() && (spec.dim() == 0 || spec.sizes == sizes) && spec.numel() > 0 &&
              spec.alignment == kFullAlignment,
          "aligned tensors of one size");
  std::optional<Access> access;
  if (const auto order = Order::of(sizes, c10::contiguous_strides(sizes))) {
    access = is_window ? order->window(spec.sizes, spec.strides, 0)
                       : order->access(spec.sizes, spec.strides);
  }
  require(access.has_value(), "tensors that can be read in packs");
  return access.value_or(Access());
}

Program program_in(const Case& c) {
  Case own = c;
  std::shared_ptr<const Anchor> anchor;
  if (c.attributes.at(kAnchor) != 0) {
    anchor = std::make_shared<const Anchor>(Anchor::parse(text_at(c.attributes[kAnchor]), c));
    own.inputs.resize(c.inputs.size() - anchor->c.inputs.size());
    own.destinations.resize(c.destinations.size() - anchor->c.destinations.size());
  }
  const std::string text = text_at(c.attributes.at(kOps));
  Parser parser(c, own, anchor);
  for (const std::string_view node : split(text, ';')) {
    require(std::ssize(parser.program.nodes) < Program::kMostNodes, "fewer ops");
    parser.add_node(node);
  }
  const Program& program = parser.program;
  int inputs = 0;
  int operands = 0;
  for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
    inputs += program.is_loaded(slot) ? 1 : 0;
    operands += program.slots[slot].is_new ? 0 : 1;
  }
  require(!program.nodes.empty() && program.text() == text && inputs == std::ssize(own.inputs) &&
              operands <= Program::kMostOperands,
          "its tensors numbered in the order of their use");
  const std::vector<int> places = program.places();
  const auto spec_of = [&](int slot, std::size_t index) {
    require(index < own.destinations.size(), "a destination for each tensor that it writes");
    return program.is_loaded(slot) ? own.inputs[places[slot]] : own.destinations[index].spec;
  };
  require(
      destinations_of(program, spec_of) == own.destinations &&
          std::ranges::none_of(c.destinations, &TensorSpec::may_overlap_itself, &Destination::spec),
      "a destination for each tensor that it writes");
  if (anchor) {
    const int index = program.find(Function::kAnchors);
    require(index < std::ssize(program.nodes) && (anchor->ports.result != Ports::kNone ||
                                                  !program.is_kept(program.nodes[index].result)),
            "its anchor among its ops");
  }
  require(anchor || program.kept != 0 || !c.destinations.empty(), "a result");
  return program;
}

Case representative_of(const Program& program, c10::Device device, std::int64_t elements) {
  const c10::DimVector sizes = representative_sizes(program, elements);
  Case c{.op = &op_named("chain"), .device = device, .attributes = {number_for(program.text()), 0}};
  for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
    if (program.is_loaded(slot)) {
      c.inputs.push_back(spec_for(program.slots[slot], sizes));
    }
  }
  c.destinations = destinations_of(program, [&](int slot, std::size_t /*index*/) {
    return spec_for(program.slots[slot], sizes);
  });
  if (const auto& anchor = program.anchor) {
    for (const auto& [spec, alias] : anchor->c.destinations) {
      c.destinations.push_back({spec, alias + static_cast<int>(c.inputs.size())});
    }
    c.inputs.insert(c.inputs.end(), anchor->c.inputs.begin(), anchor->c.inputs.end());
    c.attributes[kAnchor] = number_for(anchor->text());
  }
  return c;
}

}  // namespace simmer::chain
