#pragma once

#include "kernels/attention/cuda/tiled/arguments.cuh"

namespace tiled {

// Where a tile of scores lies.
struct TileIndex {
  // Among the tiles of the packed mask.
  long long in_mask(const Arguments& in) const {
    const PackedMask& mask = in.mask;
    const long long matrix = min(batch, mask.batch - 1) * mask.heads + min(head, mask.heads - 1);
    return (matrix * mask.query_tiles + min(queries, mask.query_tiles - 1)) * in.key_tiles + keys;
  }
  // Among the tiles of queries of all heads.
  long long band(const Arguments& in) const {
    return (1LL * batch * in.heads + head) * in.query_tiles + queries;
  }
  long long in_scores(const Arguments& in) const { return band(in) * in.key_tiles + keys; }

  int batch;
  int head;
  int queries;
  int keys;
};

}  // namespace tiled
