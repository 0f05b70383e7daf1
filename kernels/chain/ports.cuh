// An anchor's ports in a chain, which run the generated chain::Before and chain::After. Each of
// those has the port's slot as port(). kernels/cuda/ports.cuh says how they are used.

#pragma once

#include "kernels/chain/slots.cuh"

using Ports = chain::Arguments;

namespace chain {

// A tile of one pack.
template <int kSize_>
struct Spot {
  static constexpr int kPacks = 1;
  static constexpr int kSize = kSize_;
  static constexpr bool is_whole = true;

  Spot(const Arguments& arguments, Index first, bool is_owner = true)
      : arguments(arguments), lane(arguments.lanes_[0]), first(first), is_owner(is_owner) {}

  Index element(int) const { return first; }
  bool owns(int) const { return is_owner; }

  const Arguments& arguments;
  const Lane& lane;
  Index first;
  bool is_owner;
};

}  // namespace chain

#ifdef HAS_OPS_BEFORE
constexpr bool kHasOpsBefore = true;

template <typename T, int kSize>
class Incoming {
  using Spot = chain::Spot<kSize>;

 public:
  static void prefetch(const Ports& ports, long long element) {
    chain::Before<Spot>::prefetch(Spot(ports, element));
  }

  static bool is_stored(const Ports& ports) {
    return chain::kPortBit < 0 || (ports.lanes_[0].stores >> max(chain::kPortBit, 0) & 1) != 0;
  }

  void read(const Ports& ports, const T*, long long element) {
    element_ = element;
    ops_.read(Spot(ports, element));
  }

  Words<T, kSize> finish(const Ports& ports, bool owns) {
    ops_.run(Spot(ports, element_, owns));
    return Words<T, kSize>::of(ops_.port().packs[0]);
  }

 private:
  chain::Before<Spot> ops_;
  long long element_;
};
#endif

#ifdef HAS_OPS_AFTER
constexpr bool kHasOpsAfter = true;

template <typename T, int kSize>
class Outgoing {
  using Spot = chain::Spot<kSize>;

 public:
  static void prefetch(const Ports& ports, long long element) {
    chain::After<Spot>::prefetch(Spot(ports, element));
  }

  void read(const Ports& ports, long long element) { ops_.read(Spot(ports, element)); }

  void finish(const Ports& ports, T*, long long element, auto value_at) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      ops_.port().packs[0][i] = chain::rounded_off(from_float<T>(value_at(i)), ports);
    }
    ops_.run(Spot(ports, element));
  }

 private:
  chain::After<Spot> ops_;
};
#endif
