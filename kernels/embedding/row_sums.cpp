#include "kernels/embedding/row_sums.h"

#include <algorithm>
#include <tuple>

#include "kernels/common/integer_math.h"
#include "kernels/embedding/arguments.cuh"

namespace simmer::kernels::embedding {
namespace {

constexpr int kSortThreads = 1024;
constexpr int kSortRows = 256;
constexpr int kRun = 64;
constexpr std::int64_t kMostThreads = 256;
constexpr std::int64_t kFewestThreads = 128;
/// Most rows of a large vocabulary are zero, and too little work for threads of their own.
constexpr std::int64_t kMostRowsPerThread = 8;
constexpr std::int64_t kEnoughBlocks = 8192;

std::int64_t sort_blocks(std::int64_t rows) { return ceil_div(rows + 1, kSortRows); }

}  // namespace

bool RowSums::counting_pays() const {
  constexpr std::int64_t kMostTokens = 1 << 17;
  constexpr std::int64_t kMostReads = 1 << 25;
  return tokens <= kMostTokens && tokens * sort_blocks(rows) <= kMostReads;
}

std::vector<KernelSource> RowSums::sources() const {
  Prelude prelude;
  prelude.type("T", dtype)
      .constant("kWidth", width)
      .constant("kRun", kRun)
      .constant("kAccumulates", int{accumulates});
  const auto backward = [&](const char* entry) {
    return KernelSource{entry, prelude.text(), embedded("kernels/embedding/backward.cu")};
  };
  const KernelSource sort{"embedding_sort",
                          Prelude().type("Index", index_dtype).constant("kRows", kSortRows).text(),
                          embedded("kernels/embedding/sort.cu")};
  return {counts ? sort : backward("embedding_find_starts"), backward("embedding_add_runs"),
          backward("embedding_write_rows")};
}

void RowSums::launch(std::span<const Kernel> kernels, const at::Tensor& indices, const void* terms,
                     void* table, Memory& memory) const {
  // Narrow rows share a block.
  const std::int64_t packs = columns / width;
  const std::int64_t threads =
      packs < 32 ? bit_ceil(packs) : std::min(round_up(packs, 32), kMostThreads);
  const std::int64_t teams = std::max<std::int64_t>(kFewestThreads / threads, 1);
  const std::int64_t strips = ceil_div(packs, threads);
  const std::int64_t rows_per_thread =
      std::clamp<std::int64_t>(rows * strips / (teams * kEnoughBlocks), 1,
                               accumulates && tokens >= rows ? 1 : kMostRowsPerThread);

  const std::int64_t runs = tokens / kRun;
  const c10::DataPtr starts = memory.scratch((rows + 1) * std::int64_t{sizeof(int)});
  const c10::DataPtr run_sums =
      memory.scratch(std::max<std::int64_t>(runs, 1) * columns * std::int64_t{sizeof(float)});
  const auto places = [&](at::ScalarType type) {
    return memory.output(TensorSpec::contiguous(type, {tokens}));
  };
  // Narrower keys take stock fewer passes to sort.
  const auto [sorted, origins] =
      counts ? std::tuple(places(at::kInt), places(at::kLong))
             : indices.to(at::kInt).flatten().contiguous().sort(true, 0, false);
  const EmbeddingArguments arguments{.cotangent = terms,
                                     .sorted = sorted.mutable_data_ptr<int>(),
                                     .tokens = static_cast<long long*>(origins.mutable_data_ptr()),
                                     .starts = static_cast<int*>(starts.get()),
                                     .run_sums = static_cast<float*>(run_sums.get()),
                                     .gradient = table,
                                     .places = static_cast<int>(tokens),
                                     .rows = static_cast<int>(rows),
                                     .columns = static_cast<int>(columns),
                                     .padding_row = static_cast<int>(padding_row),
                                     .rows_per_thread = static_cast<int>(rows_per_thread)};
  if (counts) {
    kernels[0].launch({dim3(sort_blocks(rows)), dim3(kSortThreads)},
                      indices.contiguous().const_data_ptr(), arguments);
  } else {
    kernels[0].launch({dim3(ceil_div(rows + 1, kMostThreads)), dim3(kMostThreads)}, arguments);
  }
  const dim3 block(threads, teams);
  if (runs > 0) {
    kernels[1].launch({dim3(ceil_div(runs, teams), strips), block}, arguments);
  }
  kernels[2].launch({dim3(ceil_div(rows, teams * rows_per_thread), strips), block}, arguments);
}

}  // namespace simmer::kernels::embedding
