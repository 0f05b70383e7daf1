// scatter_add along the last dimension. A block keeps the sums for a few lines of the table in
// shared memory, in fp32, so that it reads and writes each element once and its atomics stay on the
// chip. A thread takes kLines by kWidth values at a time, from each of kBatches batches that share
// their indices. Variant: those, T, Index, kWraps, kTableWidth, kThreads, kLinesAreAdjacent.

struct LinesArguments {
  struct Strides {
    int batch;
    int line;
    int column;
  };

  void* table;
  const void* indices;
  const void* values;
  Strides index_strides;
  Strides value_strides;
  int batches;
  int lines;  // of a batch
  int rows;   // the elements of a line in the table
  int count;  // and in the values
  int lines_per_block;
  int pitch;
};

#ifdef __CUDACC_RTC__

#include "kernels/cuda/words.cuh"
#include "kernels/indexing/rows.cuh"

static_assert(kBatches <= 2);
using Sums = Pack<float, kBatches>;

// The gaps spread the places of neighbouring threads over the banks.
inline unsigned place_of(unsigned row) { return row + row / (kWarp / kBatches); }

// Shared memory adds floats in a loop of exchanges anyway, and one exchange can move two.
inline void add_atomically(Sums* sums, const Sums& terms) {
  if constexpr (kBatches == 1) {
    atomicAdd(sums->elements, terms[0]);
  } else {
    auto* const pair = reinterpret_cast<unsigned long long*>(sums);
    unsigned long long found = *pair;
    unsigned long long expected;
    do {
      expected = found;
      const float low = __uint_as_float(expected) + terms[0];
      const float high = __uint_as_float(expected >> 32) + terms[kBatches - 1];
      found = atomicCAS(pair, expected, 1ULL * __float_as_uint(high) << 32 | __float_as_uint(low));
    } while (found != expected);
  }
}

// The values of one thread in one batch, as they lie in memory.
class Tile {
 public:
  // Only the first `lines` exist. The others repeat the last of those.
  void read(const T* first, const LinesArguments::Strides& strides, int lines) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      runs_[run].read(
          first + (kLinesAreAdjacent ? run * strides.column : min(run, lines - 1) * strides.line));
    }
  }

  float at(int line, int column) const {
    return kLinesAreAdjacent ? runs_[column][line] : runs_[line][column];
  }

 private:
  static constexpr int kRuns = kLinesAreAdjacent ? kWidth : kLines;
  Words<T, kLines * kWidth / kRuns> runs_[kRuns];
};

// Adds the tile that begins at a line and a column, and has up to `lines` lines.
inline void add_tile(const LinesArguments& arguments, Sums* sums, int line, int column, int lines) {
  const auto offset = [&](const LinesArguments::Strides& strides, int batch) {
    return min(blockIdx.y * kBatches + batch, arguments.batches - 1) * strides.batch +
           line * strides.line + column * strides.column;
  };
  Pack<Index, kWidth> indices[kLines];
#pragma unroll
  for (int k = 0; k < kLines; ++k) {
    indices[k] = load<kWidth>(
        static_cast<const Index*>(arguments.indices) +
        (offset(arguments.index_strides, 0) + min(k, lines - 1) * arguments.index_strides.line));
  }
  Tile tiles[kBatches];
#pragma unroll
  for (int batch = 0; batch < kBatches; ++batch) {
    tiles[batch].read(
        static_cast<const T*>(arguments.values) + offset(arguments.value_strides, batch),
        arguments.value_strides, lines);
  }
  RowFinder row_at(arguments.rows);
  int rows[kLines][kWidth];
#pragma unroll
  for (int i = 0; i < kLines * kWidth; ++i) {
    rows[i / kWidth][i % kWidth] = row_at(indices[i / kWidth][i % kWidth]);
  }
  row_at.check();

#pragma unroll
  for (int k = 0; k < kLines; ++k) {
    // Neighbours with one index are added up first. Relative positions in buckets have many.
    Sums terms;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const bool continues = i > 0 && rows[k][i] == rows[k][max(i - 1, 0)];
#pragma unroll
      for (int batch = 0; batch < kBatches; ++batch) {
        terms[batch] = continues ? terms[batch] + tiles[batch].at(k, i) : tiles[batch].at(k, i);
      }
      if (k < lines && (i + 1 == kWidth || rows[k][(i + 1) % kWidth] != rows[k][i])) {
        add_atomically(sums + k * arguments.pitch + place_of(rows[k][i]), terms);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    indexing_lines(const __grid_constant__ LinesArguments arguments) {
  extern __shared__ float4 shared[];
  Sums* const sums = reinterpret_cast<Sums*>(shared);
  const int first_line = blockIdx.x * arguments.lines_per_block;
  const unsigned lines = min(arguments.lines_per_block, arguments.lines - first_line);
  const unsigned rows = arguments.rows;
  const int batches = min(kBatches, arguments.batches - blockIdx.y * kBatches);
  const auto table_of = [&](int batch) {
    return static_cast<T*>(arguments.table) +
           ((blockIdx.y * kBatches + batch) * arguments.lines + first_line) * rows;
  };
  for (int batch = 0; batch < batches; ++batch) {
    constexpr int kPerCacheLine = 128 / sizeof(T);
    for (int i = threadIdx.x * kPerCacheLine; i < lines * rows; i += kThreads * kPerCacheLine) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(table_of(batch) + i));
    }
  }
  // Adding -0 changes nothing, not even a zero's sign.
  for (int i = threadIdx.x; 4 * i < lines * arguments.pitch * kBatches; i += kThreads) {
    shared[i] = {-0.0F, -0.0F, -0.0F, -0.0F};
  }
  __syncthreads();

  const unsigned across = arguments.count / kWidth;
  const unsigned down = (lines + kLines - 1) / kLines;
  for (unsigned tile = threadIdx.x; tile < across * down; tile += kThreads) {
    const int line = (kLinesAreAdjacent ? tile % down : tile / across) * kLines;
    const int column = (kLinesAreAdjacent ? tile / down : tile % across) * kWidth;
    add_tile(arguments, sums + line * arguments.pitch, first_line + line, column, lines - line);
  }
  __syncthreads();

  for (unsigned first = threadIdx.x * kTableWidth; first < lines * rows;
       first += kThreads * kTableWidth) {
    Words<T, kTableWidth> before[kBatches];
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      before[batch].read_or_zeros(table_of(batch) + first, batch < batches);
    }
    Sums own[kTableWidth];
#pragma unroll
    for (int i = 0; i < kTableWidth; ++i) {
      own[i] = sums[first / rows * arguments.pitch + place_of(first % rows) + i];
    }
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      if (batch < batches) {
        write<kTableWidth>(table_of(batch) + first,
                           [&](int i) { return before[batch][i] + own[i][batch]; });
      }
    }
  }
}

#else

#include <algorithm>
#include <array>
#include <optional>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/indexing/operands.h"
#include "references/support/packs.h"

namespace simmer::kernels::indexing {
namespace {

/// Floats that a block holds at most: what every GPU gives without being asked.
constexpr std::int64_t kMostSums = 12288;
constexpr int kTileLines = 4;

/// A case as batches of lines.
struct LineShape {
  static std::optional<LineShape> of(const Indexing& problem) {
    constexpr std::int64_t kMostBatches = 65535;
    const auto& dims = problem.dims;
    if (problem.inner != 1 || dims.size() < 2 || dims.size() > 3 || dims.back().table != 0 ||
        (dims.size() == 3 && dims[0].size > kMostBatches)) {
      return std::nullopt;
    }
    return LineShape{dims.size() == 3 ? dims[0] : Indexing::Dim(), dims.end()[-2], dims.back(),
                     problem.rows};
  }

  /// Of a line in shared memory. Lines that are read side by side get different banks.
  std::int64_t pitch(std::int64_t batches) const {
    return round_up(rows + (rows * batches / 32), 4) + 2;
  }
  std::int64_t most_lines(std::int64_t batches) const {
    return kMostSums / (pitch(batches) * batches);
  }

  LinesArguments::Strides strides(std::int64_t Indexing::Dim::* operand) const {
    return {static_cast<int>(batch.*operand), static_cast<int>(line.*operand),
            static_cast<int>(column.*operand)};
  }

  Indexing::Dim batch;
  Indexing::Dim line;
  Indexing::Dim column;
  std::int64_t rows;
};

/// Whether a thread can read the values of kTileLines lines as one pack.
bool has_adjacent_lines(const Indexing& problem, const LineShape& shape) {
  return shape.line.values == 1 && problem.values.alignment == kFullAlignment &&
         (shape.line.size | shape.column.values | shape.batch.values) % kTileLines == 0;
}

Program program_of(const Indexing& problem, const LineShape& shape, int threads, int batches) {
  const std::int64_t most_lines = shape.most_lines(batches);
  const int tile_lines = most_lines >= kTileLines ? kTileLines : 1;
  const bool is_adjacent = tile_lines > 1 && has_adjacent_lines(problem, shape);
  const std::array packed{problem.indices, is_adjacent ? TensorSpec() : problem.values};
  const int width = shape.column.indices == 1 && (is_adjacent || shape.column.values == 1)
                        ? common_pack_width(at::kFloat, problem.count, packed)
                        : 1;
  // About a tile for each thread.
  const std::int64_t lines_per_block =
      tile_lines * std::clamp<std::int64_t>(std::int64_t{threads} * width / problem.count, 1,
                                            most_lines / tile_lines);
  const LinesArguments blank{.index_strides = shape.strides(&Indexing::Dim::indices),
                             .value_strides = shape.strides(&Indexing::Dim::values),
                             .batches = static_cast<int>(shape.batch.size),
                             .lines = static_cast<int>(shape.line.size),
                             .rows = static_cast<int>(problem.rows),
                             .count = static_cast<int>(problem.count),
                             .lines_per_block = static_cast<int>(lines_per_block),
                             .pitch = static_cast<int>(shape.pitch(batches))};
  const Geometry geometry{
      dim3(ceil_div(shape.line.size, lines_per_block), ceil_div(shape.batch.size, batches)),
      dim3(threads),
      static_cast<unsigned>(round_up(lines_per_block * blank.pitch * batches, 4) * sizeof(float))};
  Prelude prelude = prelude_of(problem);
  prelude.type("T", problem.table.dtype)
      .constant("kBatches", batches)
      .constant("kLines", tile_lines)
      .constant("kWidth", width)
      .constant("kTableWidth",
                common_pack_width(problem.table.dtype, problem.rows, {&problem.table, 1}))
      .constant("kThreads", threads)
      .constant("kLinesAreAdjacent", int{is_adjacent});
  return launching({{"indexing_lines", prelude.text(), embedded(__FILE__)}},
                   [=](const Call& call, Memory& memory, const Kernels& kernels) {
                     Outputs outputs;
                     LinesArguments arguments = blank;
                     arguments.table = written_table(call, memory, outputs);
                     arguments.indices = call.inputs[Indexing::kIndices]->const_data_ptr();
                     arguments.values = call.inputs[Indexing::kValues]->const_data_ptr();
                     kernels[0].launch(geometry, arguments);
                     return outputs;
                   });
}

/// `threads` and `batches`: of a block.
class Lines final : public JitImplementation {
 public:
  Lines()
      : JitImplementation(__FILE__, {.name = "lines", .deterministic = false, .compiles = true}) {}

  /// With few values, most of the table would be moved for nothing.
  bool supports(const Case& c) const override {
    const Indexing problem(c);
    const auto shape = LineShape::of(problem);
    return shape && shape->most_lines(1) > 0 && problem.count * 8 >= problem.rows;
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    const auto shape = LineShape::of(Indexing(c));
    std::vector<Configuration> found;
    for (const int batches : {2, 1}) {
      if (shape && (batches == 1 || (shape->batch.indices == 0 && shape->batch.size >= batches &&
                                     shape->most_lines(batches) >= kTileLines))) {
        for (const int threads : {128, 256}) {
          found.push_back({{"threads", threads}, {"batches", batches}});
        }
      }
    }
    return found;
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "threads") - 8, log2_parameter(configuration, "batches")};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const Indexing problem(c);
    const auto shape = LineShape::of(problem);
    if (!shape || std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    return program_of(problem, *shape, configuration.get("threads"), configuration.get("batches"));
  }
};

const Registered<Lines> kLines({"scatter_add"});

}  // namespace
}  // namespace simmer::kernels::indexing

#endif
