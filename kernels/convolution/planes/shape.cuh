#pragma once

// The arguments of planes.cu, shared by host and device.

// A matrix whose lines may come in pieces: an image's channels are lines, and the batch's pixels
// their places. No tensor has 2^31 elements.
struct PiecedMatrix {
  void* data;
  unsigned lines;
  unsigned places;
  unsigned piece;  // its places, which is also the distance between lines
  unsigned magic;  // with the shift, divides by that
  unsigned shift;
};
