// How an anchor reads the input that other ops may compute, and writes the result that other ops
// may go on with. By itself it loads and stores. In a chain, kernels/chain/ports.cuh runs those
// ops.
//
// An anchor's last argument is `const __grid_constant__ Ports ports`. It reads and writes each
// element of the two tensors through these classes alone, kSize at a time from a multiple of kSize.

#pragma once

#ifndef IS_CHAINED
struct Ports {};
#endif

#ifdef __CUDACC_RTC__

#include "kernels/cuda/words.cuh"

#ifndef HAS_OPS_BEFORE
constexpr bool kHasOpsBefore = false;

template <typename T, int kSize>
class Incoming {
 public:
  static void prefetch(const Ports&, long long) {}

  // Whether the tensor's own memory has an element once its owner has finished it.
  static bool is_stored(const Ports&) { return true; }

  // Only issues the loads, so that those of many can be in flight.
  void read(const Ports&, const T* tensor, long long element) { words_.read(tensor + element); }
  // Of the threads that read an element, at least one `owns` it. If the anchor is not one that
  // rereads, exactly one does, and the others' results are not used.
  Words<T, kSize> finish(const Ports&, bool /*owns*/) const { return words_; }

 private:
  Words<T, kSize> words_;
};
#endif

#ifndef HAS_OPS_AFTER
constexpr bool kHasOpsAfter = false;

template <typename T, int kSize>
struct Outgoing {
  static void prefetch(const Ports&, long long) {}

  // Issues the loads of the ops' other operands.
  void read(const Ports&, long long) {}
  void finish(const Ports&, T* tensor, long long element, auto value_at) const {
    write<kSize>(tensor + element, value_at);
  }
};
#endif

// For a look at one element.
template <typename T>
float peek(const Ports& ports, const void* tensor, long long element) {
  Incoming<T, 1> incoming;
  incoming.read(ports, static_cast<const T*>(tensor), element);
  return incoming.finish(ports, false)[0];
}

#endif
