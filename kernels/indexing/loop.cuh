#pragma once

// The argument of direct.cu, shared by host and device. Strides count elements.
struct IndexingLoop {
  struct Strides {
    int table;
    int indices;
    int values;
  };
  struct Dim {
    unsigned size;  // of the last, in packs
    unsigned magic;
    unsigned shift;
    Strides strides;
  };

  void* table;
  const void* indices;
  void* values;
  Dim dims[4];   // a thread takes kUnroll steps along the first
  Strides lane;  // between the elements of a pack
  unsigned threads;
  int rows;
  int row_stride;
};
