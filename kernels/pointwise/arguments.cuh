#pragma once

// The argument of packs.cu, tiles.cu and table.cu, shared by host and device.
struct PointwiseArguments {
  static constexpr int kOperands = 4;  // the result, then a, b and c
  static constexpr int kMostRank = 6;
  static constexpr int kMostParts = 4;

  struct Dimension {
    unsigned long long extent;
    // For i below half the range of an index, i / extent is (i + high half of i × magic) >> shift.
    unsigned long long magic;
    unsigned long long shift;
    unsigned long long strides[kOperands];  // in elements
  };

  // One loop. The parts of a launch have equally many blocks, which take turns.
  struct Part {
    void* data[kOperands];
    unsigned long long count;
    Dimension dims[kMostRank];  // innermost first
  };

  float numbers[kOperands];  // of the operands that are no tensors
  Part parts[kMostParts];
};
