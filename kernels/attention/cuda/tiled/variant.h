#pragma once

#include <cstdint>
#include <vector>

#include "kernels/attention/cuda/tiled/arguments.cuh"
#include "kernels/cuda/jit.h"
#include "references/ops/attention_case.h"

namespace simmer::kernels::tiled {

/// What selects the kernels. All fields are 64-bit integers, so that autograd can keep it in a
/// list.
struct Variant {
  enum Entry : std::uint8_t { kPack, kDraw, kAttend, kQueries, kKeys, kBias };

  static Variant of(const Attention& attention, bool uses_wgmma);
  /// Those that a case runs.
  static std::vector<Entry> entries_of(const Attention& attention);

  ::tiled::Footprint footprint() const { return {static_cast<int>(width), has_bias != 0}; }
  KernelSource source(Entry entry) const;
  /// The dynamic shared memory of a launch.
  int shared_bytes(Entry entry) const;
  /// One that has been prepared already. The device must be the current one. Thread-safe.
  const Kernel& kernel(Entry entry, c10::Device device) const;

  bool operator==(const Variant&) const = default;
  auto operator<=>(const Variant&) const = default;

  std::int64_t dtype;
  std::int64_t width;
  std::int64_t has_bias;  // else the mask is boolean
  std::int64_t shows_hidden_rows;
  std::int64_t drops_out;
  std::int64_t stands_in_for_math;
  std::int64_t uses_wgmma;
};

}  // namespace simmer::kernels::tiled
