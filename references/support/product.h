#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "references/core/case.h"

namespace simmer {

/// A batch of matrices. Strides count elements, and are 0 along a broadcast dimension.
struct Matrix {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t batch_stride = 0;
  int alignment = kFullAlignment;

  Matrix transposed() const {
    return {columns, rows, column_stride, row_stride, batch_stride, alignment};
  }
  /// Whether rows are dense and do not overlap. A single row or column is both this and the other.
  bool is_row_major() const {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns);
  }
  bool is_column_major() const { return transposed().is_row_major(); }
  /// For a row-major matrix, what BLAS calls its leading dimension.
  std::int64_t pitch() const { return rows == 1 ? columns : row_stride; }
  std::int64_t offset(std::int64_t row, std::int64_t column) const {
    return (row * row_stride) + (column * column_stride);
  }
  /// The alignment in bytes that every row or column starts at; 0 if neither is dense.
  int line_alignment(std::int64_t element_size) const;
  /// For classes: the layout, and how well the lines are aligned.
  std::string layout_text(std::int64_t element_size) const;
};

/// out = alpha · a × b + beta · addend: a case of mm, addmm, bmm or baddbmm.
///
/// The call's inputs are a, b and, for the ops that have one, the addend; its scalars are alpha and
/// beta. A grouped product has the ends of its groups in place of an addend, and no scalars.
struct Product {
  enum Input : std::uint8_t { kA, kB, kAddend, kScaleOfA, kScaleOfB, kEnds = kAddend };
  /// What the operands of an FP8 product have one factor for.
  enum class Scales : std::uint8_t { kNone, kWhole, kLines };
  /// The extent that groups divide among them. An operand that lacks it has a matrix for each.
  enum class Divided : std::uint8_t { kNothing, kRows, kColumns, kTerms };
  enum Attribute : std::uint8_t {
    kScaled,     // alpha is not 1
    kBeta,       // a Beta
    kTf32,       // the rest are the user's settings
    kNoSplitK,   //
    kCarveout,   // multiprocessors to leave free
    kStockMode,  // those that change only what stock does
    kOutDtype,   // only scaled_mm has these two
    kSumsCoarsely
  };
  enum class Beta : std::uint8_t { kZero, kOne, kOther };
  using Attributes = std::array<std::int64_t, kStockMode + 1>;

  /// The attributes of a call under the user's present settings.
  static Attributes attributes(at::ScalarType dtype, c10::DeviceType device, double alpha,
                               double beta);
  static std::vector<std::string> attribute_names();
  /// As Op's, for a case with these attributes.
  static bool settings_hold(const Case& c);
  static void apply_settings(const Case& c);
  /// The sizes of a × b.
  static c10::DimVector sizes_of(const TensorSpec& a, const TensorSpec& b);

  explicit Product(const Case& c);
  /// A case of grouped_mm. Its batch is the number of groups.
  static Product grouped(const Case& c);
  /// A case of scaled_mm. Its addend is the bias.
  static Product scaled(const Case& c);

  /// This product, or outᵀ = bᵀ × aᵀ if its output is not row-major.
  Product with_row_major_output() const;
  /// Whether the addend is one row, added as it is to every row of the batch.
  bool has_row_bias() const;
  /// Whether groups divide an extent along which a matrix may be contiguous.
  bool has_groups_within_lines() const;
  std::int64_t m() const { return a.rows; }
  std::int64_t n() const { return b.columns; }
  std::int64_t k() const { return a.columns; }
  std::int64_t element_size() const { return result.element_size(); }

  std::int64_t batch = 1;
  Matrix a;
  Matrix b;
  Matrix out;
  std::optional<Matrix> addend;  // absent when beta is 0: then it must not even be read
  Input a_input = kA;            // the inputs that a and b are, which transposing swaps
  Input b_input = kB;
  TensorSpec result;
  Beta beta = Beta::kZero;
  bool tf32 = false;
  bool may_split_k = true;
  int carveout = 0;
  Divided divided = Divided::kNothing;
  Scales scales = Scales::kNone;
  bool sums_coarsely = false;                     // use_fast_accum
  std::array<at::ScalarType, 2> factor_dtypes{};  // of a and b, if they have scales

 private:
  explicit Product(std::span<const std::int64_t> attributes);
};

}  // namespace simmer
