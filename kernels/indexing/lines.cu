// scatter_add along the last dimension. A block holds a few lines of the table in shared memory, in
// fp32, so that it reads and writes each element once and its atomic sums stay on the chip.
// Variant: T, Index, kWraps, kWidth, kTableWidth, kThreads, kIsTransposed.

struct LinesArguments {
  struct Strides {
    int batch;
    int line;
    int element;
  };

  void* table;
  const void* indices;
  const void* values;
  Strides index_strides;
  Strides value_strides;
  int lines;  // of a batch
  int rows;   // the elements of a line in the table
  int count;  // and in the values
  int lines_per_block;
  int pitch;
};

#ifdef __CUDACC_RTC__

#include "kernels/cuda/words.cuh"
#include "kernels/indexing/rows.cuh"

// The gaps spread the places of neighbouring threads over the banks.
inline int place_of(unsigned row) { return row + row / kWarp; }

extern "C" __global__ void __launch_bounds__(kThreads)
    indexing_lines(const __grid_constant__ LinesArguments arguments) {
  extern __shared__ float sums[];
  const int first_line = blockIdx.x * arguments.lines_per_block;
  const int lines = min(arguments.lines_per_block, arguments.lines - first_line);
  const unsigned rows = arguments.rows;
  T* const table =
      static_cast<T*>(arguments.table) + (blockIdx.y * arguments.lines + first_line) * rows;
  const auto in_sums = [&](int element, int i) -> float& {
    return sums[element / rows * arguments.pitch + place_of(element % rows) + i];
  };
#pragma unroll 4
  for (int element = threadIdx.x * kTableWidth; element < lines * rows;
       element += kThreads * kTableWidth) {
    Words<T, kTableWidth> pack;
    pack.read(table + element);
#pragma unroll
    for (int i = 0; i < kTableWidth; ++i) {
      in_sums(element, i) = pack[i];
    }
  }
  __syncthreads();

  constexpr int kInFlight = 4;
  const unsigned packs = arguments.count / kWidth;
  for (unsigned first = threadIdx.x; first < lines * packs; first += kInFlight * kThreads) {
    Pack<Index, kWidth> indices[kInFlight];
    Pack<T, kWidth> values[kInFlight];
    int own_lines[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const unsigned own = min(first + k * kThreads, lines * packs - 1);
      own_lines[k] = kIsTransposed ? own % lines : own / packs;
      const int column = (kIsTransposed ? own / lines : own % packs) * kWidth;
      const auto offset = [&](const LinesArguments::Strides& strides) {
        return blockIdx.y * strides.batch + (first_line + own_lines[k]) * strides.line +
               column * strides.element;
      };
      indices[k] = load<kWidth>(static_cast<const Index*>(arguments.indices) +
                                offset(arguments.index_strides));
      const T* const value =
          static_cast<const T*>(arguments.values) + offset(arguments.value_strides);
      if constexpr (kIsTransposed) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          values[k][i] = value[i * arguments.value_strides.element];
        }
      } else {
        values[k] = load<kWidth>(value);
      }
    }
    RowFinder row_at(rows);
    int own_rows[kInFlight][kWidth];
#pragma unroll
    for (int i = 0; i < kInFlight * kWidth; ++i) {
      own_rows[i / kWidth][i % kWidth] = row_at(indices[i / kWidth][i % kWidth]);
    }
    row_at.check();
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * kThreads >= lines * packs) {
        break;
      }
      // Neighbours with one index are added up first, as relative positions in buckets have.
      float sum = to_float(values[k][0]);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const int next = i + 1 < kWidth ? i + 1 : i;
        const bool ends = next == i || own_rows[k][next] != own_rows[k][i];
        if (ends) {
          atomicAdd(&sums[own_lines[k] * arguments.pitch + place_of(own_rows[k][i])], sum);
        }
        sum = ends ? to_float(values[k][next]) : sum + to_float(values[k][next]);
      }
    }
  }
  __syncthreads();

  for (int element = threadIdx.x * kTableWidth; element < lines * rows;
       element += kThreads * kTableWidth) {
    write<kTableWidth>(table + element, [&](int i) { return in_sums(element, i); });
  }
}

#else

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/indexing/operands.h"
#include "references/support/packs.h"

namespace simmer::kernels::indexing {
namespace {

/// Floats that a block holds at most: what every GPU gives without being asked.
constexpr std::int64_t kMostSums = 12288;

/// The pitch of a line in shared memory. Lines that are read side by side get different banks, also
/// where their indices rise or fall by one.
std::int64_t pitch_of(std::int64_t rows) { return round_up(rows + (rows / 32), 4) + 2; }

/// The batches, lines and elements of a case that has this form.
std::optional<std::array<Indexing::Dim, 3> > lines_of(const Indexing& problem) {
  constexpr std::int64_t kMostBatches = 65535;
  const auto& dims = problem.dims;
  if (problem.inner != 1 || dims.size() < 2 || dims.size() > 3 || dims.back().table != 0 ||
      (dims.size() == 3 && dims[0].size > kMostBatches)) {
    return std::nullopt;
  }
  return std::array{dims.size() == 3 ? dims[0] : Indexing::Dim(), dims.end()[-2], dims.back()};
}

/// `threads`: of a block. `sums`: about how many elements of the table it holds.
class Lines final : public JitImplementation {
 public:
  Lines()
      : JitImplementation(__FILE__, {.name = "lines", .deterministic = false, .compiles = true}) {}

  /// With few values, most of the table would be moved for nothing.
  bool supports(const Case& c) const override {
    const Indexing problem(c);
    return lines_of(problem) && pitch_of(problem.rows) <= kMostSums &&
           problem.count * 8 >= problem.rows;
  }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"threads", 256}, {"sums", 8192}},
            {{"threads", 512}, {"sums", 8192}},
            {{"threads", 256}, {"sums", 4096}},
            {{"threads", 128}, {"sums", 2048}}};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "threads") - 8,
            log2_parameter(configuration, "sums") - 13};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const Indexing problem(c);
    const auto dims = lines_of(problem);
    if (!dims || std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const auto [batch, line, element] = *dims;
    const bool is_transposed = element.values != 1;
    const std::array packed{problem.indices, is_transposed ? TensorSpec() : problem.values};
    const int width =
        element.indices == 1 ? common_pack_width(at::kFloat, problem.count, packed) : 1;
    const std::int64_t pitch = pitch_of(problem.rows);
    const std::int64_t lines_per_block = std::clamp<std::int64_t>(
        configuration.get("sums") / std::max(problem.rows, problem.count), 1, kMostSums / pitch);
    const auto strides = [&dims](std::int64_t Indexing::Dim::* of) {
      const auto at = [&](int dim) { return static_cast<int>((*dims)[dim].*of); };
      return LinesArguments::Strides{at(0), at(1), at(2)};
    };
    const LinesArguments blank{.index_strides = strides(&Indexing::Dim::indices),
                               .value_strides = strides(&Indexing::Dim::values),
                               .lines = static_cast<int>(line.size),
                               .rows = static_cast<int>(problem.rows),
                               .count = static_cast<int>(problem.count),
                               .lines_per_block = static_cast<int>(lines_per_block),
                               .pitch = static_cast<int>(pitch)};
    const Geometry geometry{dim3(ceil_div(line.size, lines_per_block), batch.size),
                            dim3(configuration.get("threads")),
                            static_cast<unsigned>(lines_per_block * pitch * sizeof(float))};
    Prelude prelude = prelude_of(problem);
    prelude.type("T", problem.table.dtype)
        .constant("kWidth", width)
        .constant("kTableWidth",
                  common_pack_width(problem.table.dtype, problem.rows, {&problem.table, 1}))
        .constant("kThreads", configuration.get("threads"))
        .constant("kIsTransposed", int{is_transposed});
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
};

const Registered<Lines> kLines({"scatter_add"});

}  // namespace
}  // namespace simmer::kernels::indexing

#endif
