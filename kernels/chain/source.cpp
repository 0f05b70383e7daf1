#include "kernels/chain/source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/chain/arguments.cuh"
#include "kernels/common/integer_math.h"
#include "kernels/cuda/prelude.h"

namespace simmer::kernels::chains {
namespace {

using chain::Node;
using chain::SlotType;

const char* type_of(at::ScalarType dtype) {
  return dtype == at::kBool ? "Flag" : Prelude::name_of(dtype);
}

std::string formula_of(const chain::Program& program, int index) {
  const Node& node = program.nodes[index];
  constexpr std::array kParameters{"auto a", "auto b", "auto c", "auto d"};
  return fmt::format(
      "struct Node{} : Formulas<{}, {}> {{\n  static Result apply({}) {{ return {}; }}\n}};", index,
      type_of(program.common_dtype(node)), type_of(program.slots[node.result].dtype),
      fmt::join(kParameters.begin(), kParameters.begin() + node.used().size(), ", "),
      node.function->expression);
}

/// Declares the slots, and issues all loads before anything waits for one.
std::string loads_of(const chain::Program& program) {
  std::string text;
  std::string whole;
  std::string each;
  int shapes = 0;
  for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
    const SlotType& type = program.slots[slot];
    text += fmt::format("  Slot<{0}, {1}, {2}, {3}, {4}> s{0};\n", slot, type_of(type.dtype),
                        int{type.rank}, type.repeats, type.rank > 1 ? shapes++ : 0);
    text += fmt::format("  tile.is_whole &= s{}.is_aligned(tile);\n", slot);
    if (program.is_loaded(slot)) {
      whole += fmt::format("    s{}.read_whole(tile);\n", slot);
      each += fmt::format("    s{}.read_each(tile);\n", slot);
    }
  }
  return fmt::format("{}  if (tile.is_whole) {{\n{}  }} else {{\n{}  }}\n", text, whole, each);
}

std::string nodes_of(const chain::Program& program) {
  std::string text;
  int numbers = 0;
  for (int index = 0; index < std::ssize(program.nodes); ++index) {
    const Node& node = program.nodes[index];
    std::string operands;
    for (const int slot : node.used()) {
      operands += slot == Node::kNumber ? fmt::format(", tile.number({})", numbers++)
                                        : fmt::format(", s{}", slot);
    }
    text += fmt::format(
        "  compute<Node{0}>(tile, s{1}{2});\n  s{1}.write(tile, {0});\n"
        "  if (arguments.nodes == {0} + 1) return;\n",
        index, int{node.result}, operands);
  }
  return text;
}

}  // namespace

Variant::Variant(const chain::Program& program, int unroll)
    : width(std::ranges::count(program.slots, at::kFloat, &SlotType::dtype) > 0 ? 4 : 8),
      unroll(unroll),
      slots(static_cast<int>(program.slots.size())),
      shapes(std::max<int>(1, slots - std::ranges::count(program.slots, 1, &SlotType::rank))),
      numbers(static_cast<int>(round_up(std::max(program.numbers(), 1), 2))) {
  if (program.is_on_lists()) {
    lanes = static_cast<int>((kMostBytes - lane_offset(0)) / lane_bytes());
  }
}

std::size_t Variant::lane_bytes() const {
  return sizeof(LaneHeader) + (slots * sizeof(std::uint64_t)) + (numbers * sizeof(float));
}

std::size_t Variant::lane_offset(int lane) const {
  return sizeof(ChainHeader) + (shapes * sizeof(ChainShape)) + (lane * lane_bytes());
}

KernelSource source_of(const chain::Program& program, const Variant& variant) {
  const std::string entry = "chain_" + program.names("_");  // what a profile shows
  Prelude prelude;
  prelude.constant("kSlots", variant.slots)
      .constant("kShapes", variant.shapes)
      .constant("kNumbers", variant.numbers)
      .constant("kLanes", variant.lanes)
      .constant("kWidth", variant.width)
      .constant("kUnroll", variant.unroll)
      .constant("kThreads", Variant::kThreads)
      .code("#include \"kernels/chain/slots.cuh\"")
      .code(fmt::format("static_assert(sizeof(Arguments) == {});",
                        variant.lane_offset(variant.lanes)));
  for (int index = 0; index < std::ssize(program.nodes); ++index) {
    prelude.code(formula_of(program, index));
  }
  prelude.code("#define ENTRY " + entry)
      .code(
          fmt::format("__forceinline__ void run(const Arguments& arguments, Tile tile) {{\n{}{}}}",
                      loads_of(program), nodes_of(program)));
  return {entry, prelude.text(), embedded("kernels/chain/chain.cu")};
}

}  // namespace simmer::kernels::chains
