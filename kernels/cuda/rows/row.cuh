// A team of threads that walks one row of any width and alignment.
//
// A row is aligned chunks of kWidth elements, and if kRagged a few single elements before and
// after them. The team takes it a tile at a time: kChunks chunks for each thread, and with the
// first tile one of the single elements. A team is kThreads threads in each of kCluster blocks.

#pragma once

#include "kernels/cuda/ports.cuh"

constexpr int kTeam = kThreads * kCluster;

struct Chunk {
  static constexpr int kSize = kWidth;
  int index;
};

struct Single {
  static constexpr int kSize = 1;
};

// Something for each slot of one thread's part of a tile.
template <template <typename, int> typename Of, typename T>
struct PerSlot {
  Of<T, kWidth>& operator[](Chunk chunk) { return chunks[chunk.index]; }
  Of<T, 1>& operator[](Single) { return single; }

  Of<T, kWidth> chunks[kChunks];
  Of<T, 1> single;
};

template <typename T>
using Tile = PerSlot<Words, T>;

inline long long team_index() {
  return (static_cast<long long>(blockIdx.x) * kBlock + threadIdx.x) / kTeam;
}

inline int team_lane() { return (blockIdx.x * kBlock + threadIdx.x) % kTeam; }

class Row {
 public:
  // The row starts `offset` elements after `base`. Other tensors may be walked with it if their
  // rows start at the same place within a chunk. A team that has no row is given no columns.
  template <typename T>
  Row(const T* base, long long offset, int columns) {
    // A large team has the threads to start its chunks on a cache line.
    constexpr unsigned kBoundary = kThreads >= 128 ? 8 * kWidth : kWidth;
    const unsigned start = reinterpret_cast<unsigned long long>(base) % 16 / sizeof(T) + offset;
    head_ = kRagged ? min(columns, static_cast<int>(-start % kBoundary)) : 0;
    chunks_ = (columns - head_) / kWidth;
    const int single = team_lane() < head_ ? team_lane() : team_lane() + chunks_ * kWidth;
    single_ = single < columns ? single : -1;
  }

  // At least one.
  int tiles() const { return max(1, (chunks_ + kTeam * kChunks - 1) / (kTeam * kChunks)); }

  // Calls visit(slot, column) for each Chunk or Single that this thread has in a tile.
  template <typename Visit>
  void for_slots(int tile, Visit visit) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int chunk = (tile * kChunks + i) * kTeam + team_lane();
      if (chunk < chunks_) {
        visit(Chunk{i}, head_ + chunk * kWidth);
      }
    }
    if (kRagged && tile == 0 && single_ >= 0) {
      visit(Single{}, single_);
    }
  }

  // Calls visit(slot, i, column) for each element.
  template <typename Visit>
  void for_elements(int tile, Visit visit) const {
    for_slots(tile, [&](auto slot, int column) {
#pragma unroll
      for (int i = 0; i < decltype(slot)::kSize; ++i) {
        visit(slot, i, column + i);
      }
    });
  }

  template <typename T>
  void read(int tile, const T* row, Tile<T>& values) const {
    for_slots(tile, [&](auto slot, int column) { values[slot].read(row + column); });
  }

  // Stores value_of(slot, i, column) in each element.
  template <typename T, typename ValueOf>
  void fill(int tile, T* row, ValueOf value_of) const {
    for_slots(tile, [&](auto slot, int column) {
      write<decltype(slot)::kSize>(row + column,
                                   [&](int i) { return value_of(slot, i, column + i); });
    });
  }

  // As read() and fill(), through an anchor's ports. The row starts `offset` elements into
  // `tensor`.
  template <typename T>
  void read(int tile, const Ports& ports, const T* tensor, long long offset, Tile<T>& values,
            bool owns) const {
    if constexpr (kHasOpsBefore) {
      PerSlot<Incoming, T> incoming;
      for_slots(tile, [&](auto slot, int column) {
        incoming[slot].read(ports, tensor, offset + column);
      });
      for_slots(tile, [&](auto slot, int) { values[slot] = incoming[slot].finish(ports, owns); });
    } else {
      read(tile, tensor + offset, values);
    }
  }

  template <typename T, typename ValueOf>
  void fill(int tile, const Ports& ports, T* tensor, long long offset, ValueOf value_of) const {
    PerSlot<Outgoing, T> outgoing;
    for_slots(tile, [&](auto slot, int column) { outgoing[slot].read(ports, offset + column); });
    for_slots(tile, [&](auto slot, int column) {
      outgoing[slot].finish(ports, tensor, offset + column,
                            [&](int i) { return value_of(slot, i, column + i); });
    });
  }

  // The sum of term_of(slot, i, column) over this thread's elements, in short chains.
  template <typename TermOf>
  float sum(int tile, TermOf term_of) const {
    float total = 0;
    for_slots(tile, [&](auto slot, int column) {
      float part = term_of(slot, 0, column);
#pragma unroll
      for (int i = 1; i < decltype(slot)::kSize; ++i) {
        part += term_of(slot, i, column + i);
      }
      total += part;
    });
    return total;
  }

 private:
  int head_;
  int chunks_;
  int single_;
};

template <int kCount, typename T>
T add_up(T value) {
  return reduce<kCount>(value, [](T a, T b) { return a + b; });
}

// Given a value that is the same throughout each block, returns that of block threadIdx.x %
// kCluster of the team. Every thread calls it once, and leave_cluster() before it ends.
template <typename T>
T exchange_in_cluster(T value) {
  if constexpr (kCluster > 1) {
    __shared__ T of_block;
    if (threadIdx.x == 0) {
      of_block = value;
    }
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    const T* remote;
    asm volatile("mapa.u64 %0, %1, %2;"
                 : "=l"(remote)
                 : "l"(&of_block), "r"(threadIdx.x % kCluster));
    value = *remote;
    asm volatile("barrier.cluster.arrive;" ::: "memory");
  }
  return value;
}

// A block's shared memory must last until the others have read it.
inline void leave_cluster() {
  if constexpr (kCluster > 1) {
    asm volatile("barrier.cluster.wait;" ::: "memory");
  }
}
