#include "kernels/pointwise/launches.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <string>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/prelude.h"
#include "references/chain/function.h"

namespace simmer::kernels {
namespace {

constexpr int kTileElements = 4096;
constexpr int kTableThreads = 512;
/// Keeps the blocks of any launch within a grid, even if most of each tile is empty.
constexpr std::int64_t kMostElements = std::int64_t{1} << 36;

struct Shape {
  explicit Shape(const Configuration& configuration)
      : threads(configuration.get("threads")),
        unroll(configuration.get("unroll", 2)),
        columns(configuration.get("columns", 64)),
        tables(configuration.get("tables")) {}

  bool is_valid() const {
    const auto is_power = [](std::int64_t value, std::int64_t least, std::int64_t most) {
      return value >= least && value <= most &&
             std::has_single_bit(static_cast<std::uint64_t>(value));
    };
    if (tables != 0) {
      return threads == kTableThreads && is_power(unroll, 1, 4) && is_power(tables, 2, 8);
    }
    return is_power(threads, 128, 256) && is_power(unroll, 1, 8) && is_power(columns, 32, 128);
  }

  std::int64_t rows() const { return kTileElements / columns; }

  std::int64_t blocks(const Loop& loop) const {
    if (!loop.is_transposing()) {
      return ceil_div(loop.count() / loop.width, threads * unroll);
    }
    return ceil_div(loop.extents[0], columns) * ceil_div(loop.extents[1], rows()) *
           (loop.count() / loop.extents[0] / loop.extents[1]);
  }

  std::int64_t threads;
  std::int64_t unroll;   // packs for each thread of packs.cu
  std::int64_t columns;  // in a tile of tiles.cu
  std::int64_t tables;   // blocks of table.cu for each multiprocessor; 0 for the other kernels
};

bool suits_table(const Mapping& mapping) {
  const Loop& loop = mapping.loops.front();
  const auto is_packed_bf16 = [](const Loop::Operand& operand) {
    return operand.dtype == at::kBFloat16 && operand.access == Access::kPacked;
  };
  return mapping.formula.starts_with("gelu") && loop.rank() == 1 && loop.width == 8 &&
         !loop.has_tail() && !loop.is_huge() && std::ranges::all_of(loop.operands, is_packed_bf16);
}

void define_type(Prelude& prelude, const std::string& name, at::ScalarType dtype) {
  if (dtype == at::kBool) {
    prelude.code("using " + name + " = struct Flag;");
  } else {
    prelude.type(name, dtype);
  }
}

std::string prelude_of(const Mapping& mapping, const Loop& loop, std::size_t parts,
                       const Shape& shape) {
  Prelude prelude;
  prelude.code(std::string("#define FORMULA ") + chain::function_named(mapping.formula).expression)
      .code("#define CURVE curve_of_" + mapping.formula)
      .code(loop.is_huge() ? "using Index = unsigned long long;" : "using Index = unsigned;")
      .constant("kParts", static_cast<int>(parts))
      .constant("kRank", loop.rank())
      .constant("kWidth", loop.width)
      .constant("kRagged", loop.is_ragged ? 1 : 0)
      .constant("kThreads", shape.threads);
  if (loop.is_transposing()) {
    prelude.constant("kTransposedWidth", loop.transposed_width)
        .constant("kColumns", shape.columns)
        .constant("kRows", shape.rows());
  } else {
    prelude.constant("kUnroll", shape.unroll).constant("kTail", loop.has_tail() ? 1 : 0);
  }
  define_type(prelude, "Common", mapping.common);
  define_type(prelude, "Result", mapping.result.dtype);
  std::size_t index = 1;
  for (const std::string name : {"A", "B", "C"}) {
    Access access = Access::kRepeated;
    if (index < loop.operands.size()) {
      define_type(prelude, "Type" + name, loop.operands[index].dtype);
      access = loop.operands[index++].access;
    } else {
      prelude.code("using Type" + name + " = struct Number;");
    }
    prelude.code("using Access" + name + " = struct " + access_name(access) + ";");
  }
  return prelude.text();
}

KernelSource source_of(const Loop& loop, const Shape& shape, std::string prelude) {
  const char* const in_order = shape.tables != 0 ? "table" : "packs";
  const char* const name = loop.is_transposing() ? "tiles" : in_order;
  return {name, std::move(prelude), embedded(fmt::format("kernels/pointwise/{}.cu", name))};
}

PointwiseArguments::Part part_of(const Loop& loop) {
  const int index_bits = loop.is_huge() ? 64 : 32;
  PointwiseArguments::Part part{.count = static_cast<std::uint64_t>(loop.count())};
  for (int dim = 0; dim < loop.rank(); ++dim) {
    auto& [extent, magic, shift, strides] = part.dims[dim];
    extent = loop.extents[dim];
    const MagicDivisor divisor(extent, index_bits);
    shift = divisor.shift;
    magic = divisor.magic;
    for (std::size_t i = 0; i < loop.operands.size(); ++i) {
      strides[i] = loop.operands[i].strides[dim];
    }
  }
  return part;
}

}  // namespace

bool has_pointwise_kernels(const Mapping& mapping) {
  return mapping.result.numel() <= kMostElements &&
         std::ranges::all_of(mapping.loops, [](const Loop& loop) {
           // A tile of 8-byte elements leaves no room in shared memory for a second.
           const auto is_long = [](const Loop::Operand& operand) {
             return operand.access == Access::kTransposed && operand.element_size() > 4;
           };
           return loop.rank() <= PointwiseArguments::kMostRank &&
                  (loop.operands.size() == 2 || std::ranges::none_of(loop.operands, is_long));
         });
}

std::vector<Configuration> pointwise_configurations(const Mapping& mapping) {
  if (std::ranges::any_of(mapping.loops, &Loop::is_transposing)) {
    return {{{"threads", 256}, {"columns", 64}},
            {{"threads", 128}, {"columns", 64}},
            {{"threads", 256}, {"columns", 32}},
            {{"threads", 256}, {"columns", 128}}};
  }
  if (suits_table(mapping)) {
    return {{{"threads", kTableThreads}, {"unroll", 4}, {"tables", 4}},
            {{"threads", kTableThreads}, {"unroll", 2}, {"tables", 4}},
            {{"threads", kTableThreads}, {"unroll", 4}, {"tables", 2}},
            {{"threads", 128}, {"unroll", 4}}};
  }
  return {{{"threads", 256}, {"unroll", 2}},
          {{"threads", 256}, {"unroll", 1}},
          {{"threads", 128}, {"unroll", 4}},
          {{"threads", 128}, {"unroll", 8}}};
}

std::vector<PointwiseLaunch> pointwise_launches(const Mapping& mapping,
                                                const Configuration& configuration,
                                                int multiprocessors) {
  const Shape shape(configuration);
  if (!shape.is_valid() || (shape.tables != 0 && !suits_table(mapping))) {
    return {};
  }
  // Like loops share a launch: where their rows interleave, memory is then written in one sweep.
  std::vector<PointwiseLaunch> launches;
  for (const Loop& loop : mapping.loops) {
    const auto can_join = [&](const std::vector<Loop>& parts) {
      return parts.size() < PointwiseArguments::kMostParts && parts[0].extents == loop.extents &&
             parts[0].text() == loop.text();
    };
    if (launches.empty() || !can_join(launches.back().parts)) {
      launches.push_back({.threads = static_cast<int>(shape.threads)});
    }
    PointwiseLaunch& launch = launches.back();
    launch.arguments.parts[launch.parts.size()] = part_of(loop);
    launch.parts.push_back(loop);
    launch.blocks += shape.blocks(loop);
  }
  for (PointwiseLaunch& launch : launches) {
    const Loop& loop = launch.parts.front();
    launch.source = source_of(loop, shape, prelude_of(mapping, loop, launch.parts.size(), shape));
    if (shape.tables != 0) {
      launch.blocks = std::min(launch.blocks, shape.tables * multiprocessors);
    }
  }
  return launches;
}

}  // namespace simmer::kernels
