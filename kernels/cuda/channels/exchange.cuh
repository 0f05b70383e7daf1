// Blocks that share statistics exchange their sums through global memory while they hold their
// tiles, so the data is read only once.
//
// Nothing guarantees that they run together, so a block that has waited long computes the missing
// sums itself. Those have the same bits whoever computes them, and no block ever depends on
// another's progress.

#pragma once

#include "kernels/cuda/channels/tile.cuh"

// The host fills the sums with this NaN, which publish() never writes.
constexpr long long kMissing = -1;

// Each half is written and read in one access and shows by itself that it is there, so no fence is
// needed.
inline void publish(Sums* place, Sums sums) {
  const auto bits = [](double value) {
    return value == value ? __double_as_longlong(value) : 0x7ff8000000000000;
  };
  auto* const words = reinterpret_cast<volatile long long*>(place);
  words[0] = bits(sums.first);
  words[1] = bits(sums.second);
}

// Adds this thread's share of the published sums. Returns a part that is missing, or -1.
template <typename WeightOf>
int gather(const Sums* published, unsigned parts, int patience, WeightOf weight_of, Sums& sums) {
  sums = {};
  for (unsigned part = threadIdx.x; part < parts; part += kThreads) {
    const auto* const words = reinterpret_cast<const volatile long long*>(published + part);
    const float weight = weight_of(part);
    while (true) {
      const long long first = words[0];
      const long long second = words[1];
      if (first != kMissing && second != kMissing) {
        sums = AddSums()(
            sums, scaled({__longlong_as_double(first), __longlong_as_double(second)}, weight));
        break;
      }
      if (patience-- <= 0) {
        return part;
      }
      __nanosleep(100);
    }
  }
  return -1;
}

// The block's teams hold the parts from `own_first` on; `tile_of` is empty past the last part.
// Fetches those, and returns the weighted total of the sums of all parts.
template <typename TileOf, typename WeightOf>
Sums exchange(const NormData& data, Sums* published, unsigned parts, unsigned own_first,
              int patience, float origin, TileOf tile_of, WeightOf weight_of) {
  Sums sums;
  unsigned first = own_first;
  while (true) {
    const unsigned part = first + own_team();
    tile_of(part).fetch(data, first == own_first, first == own_first);
    sums = tile_of(part).sum(origin);
    if (own_lane() == 0 && part < parts) {
      publish(published + part, sums);
    }
    __syncthreads();
    const int missing = gather(published, parts, patience, weight_of, sums);
    if (!__syncthreads_or(missing >= 0)) {
      break;
    }
    first = unsigned(reduce<kThreads>(float(missing), Max())) / kTeams * kTeams;
    patience = 0;
  }
  if (first != own_first) {
    tile_of(own_first + own_team()).fetch(data, false, true);
  }
  return reduce<kThreads>(sums, AddSums());
}
