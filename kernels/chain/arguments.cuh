// The pieces of a chain's argument, shared by host and device. A ChainHeader comes first, then a
// ChainShape for each slot of several dimensions, and then the lanes. Each lane is a LaneHeader,
// an address for each slot, and the numbers.

#pragma once

struct ChainHeader {
  unsigned long long present;  // a bit for each slot that the launched nodes use
  unsigned long long seed;     // of dropout
  unsigned long long counter;  // Philox's first
  int nodes;
  int lanes;
  int zero;                  // which the compiler cannot know
  unsigned drawing_threads;  // of stock's dropout
};

// The innermost dimension comes first. An index over a size is (index + high(index * magic)) >>
// shift.
struct ChainShape {
  struct Dim {
    unsigned size;
    unsigned stride;
    unsigned magic;
    unsigned shift;
  };

  Dim dims[4];
  unsigned begin;  // of a window
  unsigned end;
};

struct LaneHeader {
  unsigned long long elements;
  unsigned long long stores;  // a bit for each node, and one for dropout's mask
  unsigned long long first_block;
};
