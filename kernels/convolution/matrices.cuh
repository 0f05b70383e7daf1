#pragma once

// One side of a transposition, shared by host and device.
struct Matrices {
  unsigned rows;
  unsigned columns;
  int width;  // the most elements of a row that one access can move
};
