// Tiles of 16-bit elements in shared memory, as Hopper's tensor cores read them.
//
// A *panel* has lines of 64 elements. Within each eight lines, the 16-byte chunks are swizzled so
// that those of a column lie in different banks.

#pragma once

constexpr int kLine = 64;
constexpr int kLineBytes = 128;
constexpr int kWarpgroup = 128;

extern __shared__ unsigned char dynamic_memory[];

// The address, in shared memory, of the first tile.
inline unsigned first_tile() { return (__cvta_generic_to_shared(dynamic_memory) + 1023) & ~1023; }

template <typename T>
T* shared_at(unsigned address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

inline unsigned offset_in_panel(unsigned line, unsigned place) {
  return line * kLineBytes + (place * 2 ^ line % 8 * 16);
}

// Of the 16 terms of each sum from `term` on. If kTransposed, a line has one term of 64 sums, and
// the panels have 64 lines. Else a line has the terms of one sum.
template <bool kTransposed>
unsigned long long descriptor(unsigned panel, int term) {
  constexpr unsigned long long kToNextPanel = kTransposed ? kLine * kLineBytes : 16;
  constexpr unsigned long long kToNextEight = 8 * kLineBytes;
  constexpr unsigned long long kSwizzled = 1ULL << 62;
  const unsigned address = panel + term * (kTransposed ? kLineBytes : 2);
  return (address & 0x3ffff) / 16 | kToNextPanel / 16 << 16 | kToNextEight / 16 << 32 | kSwizzled;
}

// Keeps the compiler from moving its own uses of the sums across the tensor cores' work.
template <int kCount>
void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    asm volatile("" : "+f"(sums[i])::"memory");
  }
}

template <int kCount>
void begin_products(float (&sums)[kCount]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kCount>
void await_products(float (&sums)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
}

// Where sums[i] lies among its warpgroup's 64 rows. Those of an even i and the next are neighbours.
inline unsigned row_of_sum(int i) {
  return threadIdx.x % kWarpgroup / kWarp * 16 + threadIdx.x % kWarp / 4 + i / 2 % 2 * 8;
}

inline unsigned column_of_sum(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }
