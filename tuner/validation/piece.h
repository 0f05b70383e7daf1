#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "references/core/op.h"

namespace simmer::tuner {

/// An element of one of an op's results.
struct Spot {
  std::size_t result = 0;
  c10::DimVector index;
};

/// The part of a case that the fp64 reference computes: along each independent axis the ends, where
/// ragged tiles lie, some positions at random, and those of the given spots.
class Piece {
 public:
  Piece(const Case& c, const std::vector<at::Tensor>& results, const std::vector<Spot>& spots,
        std::mt19937_64& random);

  /// With floating inputs in fp64, followed by the op's totals. An axis whose `input_dims` go on
  /// past the inputs cuts those too.
  Operands cut(const Operands& operands, const std::vector<at::Tensor>& totals) const;
  at::Tensor cut(std::size_t result, const at::Tensor& tensor) const;

 private:
  struct Cut {
    Axis axis;
    at::Tensor positions;
  };

  at::Tensor cut(at::Tensor tensor, std::vector<int> Axis::* dims, std::size_t operand) const;

  std::vector<Cut> cuts_;
};

/// The spots that share a piece. That is all of them, unless a single position of every axis is
/// much work already, as a head of attention is: then each gets a piece of just its own position.
std::vector<std::vector<Spot>> spots_by_piece(const Case& c, const std::vector<at::Tensor>& results,
                                              const std::vector<Spot>& spots);

/// About `count` different positions below `extent`, in order: both ends, `wanted`, and random
/// ones.
at::Tensor sample_positions(std::int64_t extent, std::int64_t count,
                            std::vector<std::int64_t> wanted, std::mt19937_64& random);

}  // namespace simmer::tuner
