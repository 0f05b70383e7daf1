// Stages of shared memory that one warpgroup fills while others multiply.

#pragma once

// Counts threads' arrivals and bytes that have been copied. Its rounds alternate in parity.
class StageBarrier {
 public:
  void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // At this barrier's twin in a block of the cluster.
  void arrive_in(unsigned block) {
    asm volatile(
        "{.reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [twin];}" ::"r"(address()),
        "r"(block)
        : "memory");
  }

  // Once this thread's cp.async copies have landed.
  void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  void arrive_and_expect(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  void await(unsigned round) {
    asm volatile(
        "{.reg .pred is_over; again: mbarrier.try_wait.parity.shared::cta.b64 is_over, [%0], %1;"
        "@!is_over bra again;}" ::"r"(address()),
        "r"(round % 2)
        : "memory");
  }

  unsigned address() { return __cvta_generic_to_shared(&state_); }

 private:
  unsigned long long state_;
};

// A *turn* is one use of a stage. Both sides count them from 0.
template <int kStages>
class Ring {
 public:
  // By one thread, before a barrier of all that use it.
  void initialize(int fillers, int emptiers) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      filled_[stage].initialize(fillers);
      emptied_[stage].initialize(emptiers);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  StageBarrier& filled(unsigned turn) { return filled_[turn % kStages]; }
  StageBarrier& emptied(unsigned turn) { return emptied_[turn % kStages]; }

  void await_data(unsigned turn) { filled(turn).await(turn / kStages); }
  // A new barrier counts as having ended the round before its first.
  void await_room(unsigned turn) { emptied(turn).await(turn / kStages + 1); }

 private:
  StageBarrier filled_[kStages];
  StageBarrier emptied_[kStages];
};

// Lets the tensor cores and the copy engine see this thread's stores to shared memory.
inline void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// For a whole warpgroup. What one gives up, the block's others can take.
template <int kCount>
void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}
