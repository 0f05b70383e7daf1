#pragma once

#include <string>

#include "kernels/cuda/compiler.h"
#include "references/ops/batch_norm.h"
#include "references/ops/group_norm.h"

namespace simmer::kernels {

inline constexpr int kColumnThreads = 256;
/// The blocks with a tile that a multiprocessor has the registers for, at least.
inline constexpr int kTileBlocks = 6;

KernelSource batch_norm_planes_source(const BatchNorm& norm, int threads);
KernelSource batch_norm_columns_source(const BatchNorm& norm);
KernelSource group_norm_source(const GroupNorm& norm, int threads, int teams);
std::string channel_norm_fingerprint();

}  // namespace simmer::kernels
