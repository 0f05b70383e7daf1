#pragma once

// Some places of a list as a kernel's argument, shared by host and device. Each place has a stretch
// of the grid's blocks.
template <typename Place>
struct Places {
  // With a kernel's other arguments, these fit into the 4 KiB that every driver takes.
  static constexpr int kMost = 3960 / (sizeof(Place) + sizeof(unsigned));

  // The place that a block works on.
  int of_block(unsigned block) const {
    int low = 0;
    for (int high = count - 1; low < high;) {
      const int middle = (low + high + 1) / 2;
      if (first_blocks[middle] <= block) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return low;
  }

  void add(const Place& place, unsigned own_blocks) {
    places[count] = place;
    first_blocks[count + 1] = first_blocks[count] + own_blocks;
    ++count;
  }

  unsigned blocks() const { return first_blocks[count]; }

  Place places[kMost];
  unsigned first_blocks[kMost + 1];
  int count;
};
