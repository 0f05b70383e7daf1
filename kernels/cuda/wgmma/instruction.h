#pragma once

#include <cstdint>
#include <string>

#include "kernels/cuda/jit.h"

/// Hopper's products of a warpgroup; tiles.cuh is the device's side.
namespace simmer::kernels::wgmma {

/// Tiles start on this boundary, and dynamic shared memory need not.
inline constexpr int kTileAlignment = 1024;

inline bool runs_on(c10::Device device) { return target_of(device).capability == 90; }

enum class OperandA : std::uint8_t { kInSharedMemory, kInRegisters };

/// Defines `product<kTransposesA, kTransposesB>(float (&sums)[columns / 2], a, b, adds)`, which
/// starts the product of 64 × 16 and 16 × `columns` elements. B is a descriptor, and A one too or a
/// uint4.
std::string definition(at::ScalarType dtype, int columns, OperandA a = OperandA::kInSharedMemory);

/// Marks a source as one for Hopper alone, whose tiles take that many bytes.
inline KernelSource for_hopper(KernelSource source, int tile_bytes) {
  source.most_shared_bytes = tile_bytes + kTileAlignment;
  source.is_specific = true;
  return source;
}

}  // namespace simmer::kernels::wgmma
