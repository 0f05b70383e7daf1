// The pieces of a chain's argument, shared by host and device. A ChainHeader comes first, then a
// ChainShape for each slot of several dimensions, and then the lanes. Each lane is a LaneHeader,
// an address for each slot, and the numbers.

#pragma once

struct ChainHeader {
  unsigned long long present;  // a bit for each slot that the launched nodes use
  int nodes;
  int lanes;
  int zero;  // which the compiler cannot know
  int unused;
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
};

struct LaneHeader {
  unsigned long long elements;
  unsigned first_block;
  unsigned stores;  // a bit for each node
};
