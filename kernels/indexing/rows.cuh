// Variant: Index, kWraps.

#pragma once

// Turns indices into rows. Nothing may use those as addresses before check().
class RowFinder {
 public:
  explicit RowFinder(int rows) : rows_(rows) {}

  int operator()(Index index) {
    const long long row = kWraps && index < 0 ? index + rows_ : index;
    are_in_range_ &= static_cast<unsigned long long>(row) < static_cast<unsigned>(rows_);
    return static_cast<int>(row);
  }

  // An index out of range ends the kernel, and the context, as on stock.
  void check() const {
    if (!are_in_range_) {
      __assertfail("index out of bounds", "Simmer", 0, "an indexing op", sizeof(char));
      __trap();
    }
  }

 private:
  int rows_;
  bool are_in_range_ = true;
};
