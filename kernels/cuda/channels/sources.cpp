#include "kernels/cuda/channels/sources.h"

#include "kernels/cuda/prelude.h"

namespace simmer::kernels {
namespace {

template <typename Norm>
KernelSource source_of(const char* entry, SourceFile file, const Norm& norm, int width, int threads,
                       int blocks, int teams = 1) {
  return {.entry = entry,
          .prelude = Prelude()
                         .type("T", norm.x.dtype)
                         .type("Parameter", norm.parameter_dtype)
                         .type("Real", norm.x.dtype == at::kFloat ? at::kDouble : at::kFloat)
                         .constant("kBackward", norm.backward ? 1 : 0)
                         .constant("kWidth", width)
                         .constant("kThreads", threads)
                         .constant("kLanes", threads / teams)
                         .constant("kBlocksPerMultiprocessor", blocks)
                         .text(),
          .file = file,
          .headers = {
              {
                  "kernels/cuda/channels/arguments.cuh",
#include "kernels/cuda/channels/arguments.cuh.inc"
              },
              {
                  "kernels/cuda/channels/arithmetic.cuh",
#include "kernels/cuda/channels/arithmetic.cuh.inc"
              },
              {
                  "kernels/batch_norm/channel.cuh",
#include "kernels/batch_norm/channel.cuh.inc"
              },
              {
                  "kernels/cuda/channels/exchange.cuh",
#include "kernels/cuda/channels/exchange.cuh.inc"
              },
              {
                  "kernels/cuda/channels/tile.cuh",
#include "kernels/cuda/channels/tile.cuh.inc"
              },
          }};
}

}  // namespace

KernelSource batch_norm_planes_source(const BatchNorm& norm, int threads) {
  const SourceFile file{
      "planes.cu",
#include "kernels/batch_norm/planes.cu.inc"
  };
  return source_of("batch_norm_planes", file, norm, norm.plane_width, threads, kTileBlocks);
}

KernelSource batch_norm_columns_source(const BatchNorm& norm) {
  const SourceFile file{
      "columns.cu",
#include "kernels/batch_norm/columns.cu.inc"
  };
  return source_of("batch_norm_columns", file, norm, norm.row_width, kColumnThreads, 2);
}

KernelSource group_norm_source(const GroupNorm& norm, int threads, int teams) {
  const SourceFile file{
      "groups.cu",
#include "kernels/group_norm/groups.cu.inc"
  };
  return source_of("group_norm", file, norm, norm.width, threads, 1024 / threads, teams);
}

std::string channel_norm_fingerprint() {
  return
#include "kernels/channel_norm/source_hash.inc"
      " " + compiler_version();
}

}  // namespace simmer::kernels
