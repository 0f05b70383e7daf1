// A team's part of one channel, held in shared memory. A team is kLanes threads: the whole block,
// unless tiles are small.

#pragma once

#include "kernels/cuda/channels/arithmetic.cuh"

constexpr int kTeams = kThreads / kLanes;

inline unsigned own_team() { return kTeams == 1 ? 0 : threadIdx.x / kLanes; }
inline unsigned own_lane() { return kTeams == 1 ? threadIdx.x : threadIdx.x % kLanes; }

extern __shared__ Pack<int, 4> tile_memory[];

inline void copy_to_shared(Elements* to, const Elements* from) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
  if constexpr (sizeof(Elements) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from));
    return;
  } else if constexpr (sizeof(Elements) >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from),
                 "n"(sizeof(Elements)));
    return;
  }
#endif
  *to = *from;
}

inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Each thread touches only its own packs, so no barrier is needed between these steps.
class Tile {
 public:
  Tile(const Ports& ports, const NormShape& shape, const PlaneTiling& tiling, unsigned channel,
       unsigned part, bool exists = true)
      : ports_(ports),
        tiling_(tiling),
        base_(channel * (shape.plane / kWidth)),
        first_(part * tiling.tile_length),
        length_(exists ? min(tiling.tile_length, tiling.channel_length - first_) : 0),
        x_(reinterpret_cast<Elements*>(tile_memory) +
           own_team() * tiling.tile_length * (kBackward ? 2 : 1)),
        grad_(kBackward ? x_ + tiling.tile_length : x_) {}

  // `owns` is as for Incoming. `will_apply` says that apply() is to follow.
  void fetch(const NormData& data, bool owns, bool will_apply) const {
    if constexpr (kBackward) {
      fetch(static_cast<const Elements*>(data.x), x_);
    }
    if constexpr (kHasOpsBefore) {
      compute_incoming(owns);
    } else {
      fetch(reinterpret_cast<const Elements*>(incoming_of(data)), grad_);
    }
    for (unsigned i = own_lane(); kHasOpsAfter && will_apply && i < length_; i += kLanes) {
      Outgoing<T, kWidth>::prefetch(ports_, offset(i) * kWidth);
    }
    await_copies();
  }

  // Every thread must call.
  Sums sum(float origin) const {
    Accumulator total{kBackward || own_lane() >= length_ ? origin : to_float(x_[own_lane()][0])};
    unsigned count = 0;
#pragma unroll 2
    for (unsigned i = own_lane(); i < length_; i += kLanes, count += kWidth) {
      const Elements x = x_[i];
      const Elements grad = grad_[i];
      Accumulator pack{total.centre};  // short chains of additions round less
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        pack.add(x[j], grad[j]);
      }
      total.first += pack.first;
      total.second += pack.second;
    }
    return reduce<kLanes>(total.about(origin, count), AddSums());
  }

  void apply(const Coefficients coefficients, T* out) const {
    in_batches<Outgoing<T, kWidth>>(
        [&](auto& outgoing, long long element) { outgoing.read(ports_, element); },
        [&](auto& outgoing, unsigned i) {
          const Elements x = x_[i];
          const Elements grad = grad_[i];
          outgoing.finish(ports_, out, offset(i) * kWidth,
                          [&](int j) { return coefficients.apply(x[j], grad[j]); });
        });
  }

 private:
  // Issues the loads of a few packs before it finishes any. There are no registers for more.
  template <typename Port>
  void in_batches(auto read, auto finish) const {
    constexpr int kBatch = sizeof(Elements) < 16 ? 4 : 2;
    for (unsigned first = own_lane(); first < length_; first += kBatch * kLanes) {
      Port batch[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const unsigned i = first + k * kLanes;
        read(batch[k], offset(i < length_ ? i : first) * kWidth);
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (first + k * kLanes < length_) {
          finish(batch[k], first + k * kLanes);
        }
      }
    }
  }

  void compute_incoming(bool owns) const {
    for (unsigned i = own_lane(); i < length_; i += kLanes) {
      Incoming<T, kWidth>::prefetch(ports_, offset(i) * kWidth);
    }
    in_batches<Incoming<T, kWidth>>(
        [&](auto& incoming, long long element) { incoming.read(ports_, nullptr, element); },
        [&](auto& incoming, unsigned i) { grad_[i] = incoming.finish(ports_, owns).pack(); });
  }

  long long offset(unsigned i) const {
    const unsigned position = first_ + i;
    const unsigned planes = (__umulhi(position, tiling_.multiplier) + position) >> tiling_.shift;
    return base_ + position + planes * tiling_.gap;
  }

  void fetch(const Elements* from, Elements* to) const {
    unsigned i = own_lane();
    if constexpr (sizeof(Elements) < 4) {
      // Too narrow for an asynchronous copy: many loads are issued before the first is stored.
      constexpr int kBatch = 8;
      for (; i + (kBatch - 1) * kLanes < length_; i += kBatch * kLanes) {
        Elements batch[kBatch];
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          batch[k] = from[offset(i + k * kLanes)];
        }
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          to[i + k * kLanes] = batch[k];
        }
      }
    }
#pragma unroll 2
    for (; i < length_; i += kLanes) {
      copy_to_shared(to + i, from + offset(i));
    }
  }

  const Ports& ports_;
  const PlaneTiling& tiling_;
  long long base_;
  unsigned first_;
  unsigned length_;
  Elements* x_;
  Elements* grad_;
};
