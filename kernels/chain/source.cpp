#include "kernels/chain/source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/chain/arguments.cuh"
#include "kernels/common/integer_math.h"
#include "kernels/cuda/prelude.h"

namespace simmer::kernels::chains {
namespace {

using chain::Function;
using chain::Node;
using chain::SlotType;

const char* type_of(at::ScalarType dtype) {
  return dtype == at::kBool ? "Flag" : Prelude::name_of(dtype);
}

std::string formula_of(const chain::Program& program, int index) {
  const Node& node = program.nodes[index];
  constexpr std::array kParameters{"auto a", "auto b", "auto c", "auto d"};
  const std::size_t count = node.used().size() + (node.mask == Node::kNoMask ? 0 : 1);
  return fmt::format(
      "struct Node{} : Formulas<{}, {}> {{\n  static Result apply({}) {{ return {}; }}\n}};", index,
      type_of(program.common_dtype(node)), type_of(program.slots[node.result].dtype),
      fmt::join(kParameters.begin(), kParameters.begin() + count, ", "), node.function->expression);
}

/// Computes a node and stores its results. Its own numbers begin at `number`.
std::string statements_of(const chain::Program& program, int index, int number) {
  const Node& node = program.nodes[index];
  const Function& function = *node.function;
  std::vector<std::string> operands;
  for (const int slot : node.used()) {
    operands.push_back(slot == Node::kNumber
                           ? fmt::format("Number{{tile.lane.numbers[{}]}}", number++)
                           : fmt::format("s{}", slot));
  }
  std::string text;
  if (function.has(Function::kAddsRows)) {
    operands[0] =
        fmt::format("add_rows<{}>(tile, {})", function.has(Function::kAverages), operands[0]);
  } else if (function.has(Function::kDropsOut)) {
    text = fmt::format("    draw_mask<{0}>(tile, s{1}, {2});\n    s{1}.write(tile, {3});\n",
                       type_of(program.slots[node.result].dtype), node.mask, operands[1],
                       chain::Program::store_bit(node, index, node.mask));
    operands.push_back(fmt::format("s{}", node.mask));
  }
  if (!function.has(Function::kAnchors)) {
    text += fmt::format("    compute<Node{}>(tile, s{}, {});\n", index, node.result,
                        fmt::join(operands, ", "));
  }
  return text + fmt::format("    s{}.write(tile, {});\n", node.result, index);
}

/// Some of a program's nodes as a class template, which has their slots.
class Section {
 public:
  /// Those from `first` to `end`. If `port` is a slot, the section has it too.
  Section(const chain::Program& program, int first, int end, int port = -1)
      : program_(program), first_(first), end_(end), port_(port) {}

  /// A launch may end after any node from `first_exit` on.
  std::string text(const char* name, int first_exit) const {
    return fmt::format(
        "template <typename Tile>\nstruct {} {{\n{}{}"
        "  static bool is_aligned(const Tile& tile) {{ return true{}; }}\n"
        "  static void prefetch(const Tile& tile) {{\n{}  }}\n"
        // All loads are issued before anything waits for one.
        "  __forceinline__ void read(const Tile& tile) {{\n"
        "    if (tile.is_whole) {{\n{}    }} else {{\n{}    }}\n  }}\n"
        "  __forceinline__ void run(const Tile& tile) {{\n{}  }}\n}};",
        name, members(), port_ < 0 ? "" : fmt::format("  auto& port() {{ return s{}; }}\n", port_),
        for_slots(" && S{}::is_aligned(tile)", false),
        for_slots("    S{}::prefetch(tile);\n", true),
        for_slots("      s{}.read_whole(tile);\n", true),
        for_slots("      s{}.read_each(tile);\n", true), statements(first_exit));
  }

 private:
  /// An anchor that begins the section has got its input already.
  int first_reader() const {
    return first_ + int{first_ < end_ && program_.nodes[first_].function->has(Function::kAnchors)};
  }

  bool has(int slot) const {
    return slot == port_ ||
           std::any_of(program_.nodes.begin() + first_reader(), program_.nodes.begin() + end_,
                       [&](const Node& node) { return node.reads(slot) || node.writes(slot); });
  }

  std::string for_slots(const char* format, bool must_be_loaded) const {
    std::string text;
    for (int slot = 0; slot < std::ssize(program_.slots); ++slot) {
      const bool is_loaded =
          !program_.slots[slot].is_new && program_.is_loaded(slot, first_reader());
      if (has(slot) && (is_loaded || !must_be_loaded)) {
        text += fmt::format(fmt::runtime(format), slot);
      }
    }
    return text;
  }

  std::string members() const {
    std::string text;
    int shapes = 0;
    for (int slot = 0; slot < std::ssize(program_.slots); ++slot) {
      const SlotType& type = program_.slots[slot];
      const int shape = type.rank > 1 ? shapes++ : 0;
      if (has(slot)) {
        text += fmt::format(
            "  using S{0} = Slot<Tile, {0}, {1}, {2}, {3}, {4}, {5}>;\n  S{0} s{0};\n", slot,
            type_of(type.dtype), int{type.rank}, type.repeats, shape, program_.is_window(slot));
      }
    }
    return text;
  }

  std::string statements(int first_exit) const {
    std::string text;
    int numbers = 0;
    for (int index = 0; index < end_; numbers += program_.nodes[index++].numbers()) {
      if (index >= first_) {
        text += statements_of(program_, index, numbers);
      }
      if (index >= first_exit && index + 1 < end_) {
        text += fmt::format("    if (tile.arguments.nodes == {}) return;\n", index + 1);
      }
    }
    return text;
  }

  const chain::Program& program_;
  int first_;
  int end_;
  int port_;
};

std::string entry_of(const chain::Program& program) {
  return "chain_" + program.names("_");  // what a profile shows
}

/// All up to the nodes' formulas. It leaves the namespace `chain` open.
Prelude prelude_of(const chain::Program& program, const Variant& variant) {
  Prelude prelude;
  prelude.code("namespace chain {")
      .constant("kSlots", variant.slots)
      .constant("kShapes", variant.shapes)
      .constant("kNumbers", variant.numbers)
      .constant("kLanes", variant.lanes);
  if (!program.anchor) {
    prelude.constant("kWidth", variant.width)
        .constant("kUnroll", variant.unroll)
        .constant("kThreads", variant.threads);
  }
  if (program.columns > 0) {
    const auto columns = static_cast<int>(program.columns);
    prelude.constant("kColumns", columns).constant("kRows", variant.block_elements / columns);
  }
  prelude.code("}").code("#include \"kernels/chain/dropout.cuh\"");
  if (!program.anchor) {
    prelude.code(program.columns > 0 ? "#include \"kernels/chain/rows.cuh\""
                                     : "#include \"kernels/chain/loop.cuh\"");
  }
  prelude.code("namespace chain {")
      .code(fmt::format("static_assert(sizeof(Arguments) == {});",
                        variant.lane_offset(variant.lanes)));
  for (int index = 0; index < std::ssize(program.nodes); ++index) {
    if (!program.nodes[index].function->has(Function::kAnchors)) {
      prelude.code(formula_of(program, index));
    }
  }
  return prelude;
}

}  // namespace

Variant::Variant(const chain::Program& program, int unroll)
    : width(std::ranges::count(program.slots, at::kFloat, &SlotType::dtype) > 0 ? 4 : 8),
      unroll(unroll),
      block_elements(threads * unroll * width),
      slots(static_cast<int>(program.slots.size())),
      shapes(std::max<int>(1, slots - std::ranges::count(program.slots, 1, &SlotType::rank))),
      numbers(static_cast<int>(round_up(std::max(program.numbers(), 1), 2))) {
  if (program.is_on_lists()) {
    lanes = static_cast<int>((kMostBytes - lane_offset(0)) / lane_bytes());
  }
  if (const auto columns = static_cast<int>(program.columns); columns > 0) {
    constexpr int kWarp = 32;
    block_elements = std::max(1, block_elements / columns) * columns;
    threads =
        static_cast<int>(round_up(ceil_div(block_elements, std::int64_t{unroll} * width), kWarp));
  }
}

std::size_t Variant::lane_bytes() const {
  return sizeof(LaneHeader) + (slots * sizeof(std::uint64_t)) + (numbers * sizeof(float));
}

std::size_t Variant::lane_offset(int lane) const {
  return sizeof(ChainHeader) + (shapes * sizeof(ChainShape)) + (lane * lane_bytes());
}

KernelSource source_of(const chain::Program& program, const Variant& variant) {
  const auto size = static_cast<int>(program.nodes.size());
  Prelude prelude = prelude_of(program, variant);
  prelude.code(Section(program, 0, size).text("Ops", program.head_size() % size))
      .code("}")
      .code("#define ENTRY " + entry_of(program))
      .code(program.is_on_lists() ? "#define IS_ON_LISTS" : "");
  return {entry_of(program), prelude.text(), embedded("kernels/chain/chain.cu")};
}

KernelSource source_of(const chain::Program& program, const Variant& variant, KernelSource anchor) {
  const auto size = static_cast<int>(program.nodes.size());
  const int index = program.head_size();
  const Node& node = program.nodes[index];
  Prelude prelude = prelude_of(program, variant);
  if (index > 0) {
    const int port = node.operands[0];
    const int writer = program.last_write(port, index);
    prelude.code(Section(program, 0, index, port).text("Before", size))
        .constant("kPortBit",
                  writer < 0 ? -1 : chain::Program::store_bit(program.nodes[writer], writer, port))
        .code("#define HAS_OPS_BEFORE");
  }
  if (program.anchor->ports.result != chain::Ports::kNone) {
    prelude.code(Section(program, index, size, node.result).text("After", index))
        .code("#define HAS_OPS_AFTER");
  }
  prelude.code("}")
      .code("#define IS_CHAINED")
      .code("#include \"kernels/chain/ports.cuh\"")
      .code(fmt::format("#define ENTRY_{0}\n#define {0} {1}", anchor.entry, entry_of(program)));
  return {entry_of(program), std::move(anchor.prelude) + prelude.text(), anchor.file};
}

}  // namespace simmer::kernels::chains
