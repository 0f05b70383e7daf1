// What the host and the kernels share. The scores are cut into tiles of 64 queries and 64 keys.

#pragma once

namespace tiled {

constexpr int kSide = 64;
constexpr int kThreads = 128;
constexpr int kPackingThreads = 1024;
/// Along the queries or the keys.
constexpr int kMostTiles = 1024;
/// A tile's bits: two words for each query, and then two for each key.
constexpr int kWordsOfBits = 4 * kSide;

/// What the mask does to a tile.
enum Kind : unsigned char { kEmpty, kFull, kMixed };

/// The sizes in shared memory. A *slab* is 64 tokens of one head, in panels of 64 columns. A
/// *stage* is what one step of a kernel reads: some slabs, a tile's bias, and its small data.
struct Footprint {
  static constexpr int kPanelBytes = kSide * kSide * 2;
  static constexpr int kSmallBytes = 2048;

  constexpr int panels() const { return (width + kSide - 1) / kSide; }
  /// The blocks that share the columns of a tile of keys: wider gradients do not fit the registers.
  constexpr int key_parts() const { return panels() > 2 ? 2 : 1; }
  constexpr int slab() const { return panels() * kPanelBytes; }
  constexpr int stage(int slabs) const {
    return (slabs * slab()) + (has_bias ? kPanelBytes : 0) + kSmallBytes;
  }
  constexpr int bytes(int fixed_slabs, int staged_slabs) const {
    return (fixed_slabs * slab()) + (2 * stage(staged_slabs));
  }

  int width;
  bool has_bias;
};

/// Of four dimensions, by its strides.
struct Strided {
  void* data;
  long long batch;
  long long head;
  int row;
  int column;
};

/// The mask, tile by tile. An extent is 1 where the mask is broadcast.
struct PackedMask {
  void* tiles;  // each one's bias, or its bits
  Kind* kinds;
  int batch;
  int heads;
  int query_tiles;
};

/// Where the generator stands. In a captured graph, it is read from the device.
struct Draw {
  unsigned long long seed;
  unsigned long long offset;
  const long long* seed_of_replay;
  const long long* offset_of_replay;
  unsigned threads;  // of stock's kernel
  float chance_to_keep;
};

struct Arguments {
  Strided query;
  Strided key;
  Strided value;
  Strided result;
  Strided incoming;
  Strided of_query;
  Strided of_key;
  Strided of_value;
  Strided of_bias;    // with a stride of 0 where it is a sum
  Strided copies[3];  // of query, key and value, if the forward pass is to make them
  PackedMask mask;
  unsigned* kept;      // dropout's bits, for each tile of each head
  float* unrounded;    // the result, in the order of the threads' registers
  float* normalizers;  // for each query, its largest score and log₂ of its weights' sum
  float* row_notes;    // those two, the sum of result × incoming, and a gap
  int batch;
  int heads;
  int group;  // heads for each head of the keys
  int queries;
  int keys;
  int query_tiles;
  int key_tiles;
  float scale;
  float kept_scale;
};

}  // namespace tiled
