#pragma once

// Shared by host and device.

// A batch of products, or groups that divide one of the three extents among them.
struct TiledShape {
  const int* ends;  // of the groups; if null, each has `each` of the extent
  int each;
  int groups;
  int rows;
  int columns;
  int terms;
};

constexpr int kTileHeight = 128;
// The terms of one step.
constexpr int kTileDepth = 64;
// One warpgroup loads, and two multiply.
constexpr int kTileThreads = 384;
