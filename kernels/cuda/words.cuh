// Elements in registers as they lie in memory. Kept as whole words, 16-bit elements take half the
// registers, and nothing touches a load's result before the next load is issued.

#pragma once

template <typename T>
constexpr bool kIsBFloat16 = false;
template <>
constexpr bool kIsBFloat16<BFloat16> = true;

template <typename T, int kSize>
class Words {
 public:
  void read(const T* address) {
    if constexpr (sizeof(T) * kSize == 2) {
      words_[0] = address->bits;
    } else {
      words_ = load<kWords>(reinterpret_cast<const unsigned*>(address));
    }
  }

  static Words of(const Pack<T, kSize>& pack) {
    Words words;
    words.words_ = {};
    memcpy(&words.words_, &pack, sizeof(pack));
    return words;
  }

  Pack<T, kSize> pack() const {
    Pack<T, kSize> pack;
    memcpy(&pack, &words_, sizeof(pack));
    return pack;
  }

  void read_or_zeros(const T* address, bool exists) {
    words_ = {};
    if (exists) {
      read(address);
    }
  }

  float operator[](int i) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words_[i]);
    } else if constexpr (kIsBFloat16<T>) {
      return __uint_as_float(i % 2 == 0 ? words_[i / 2] << 16 : words_[i / 2] & 0xffff0000);
    } else {
      return to_float(T{static_cast<unsigned short>(words_[i / 2] >> (i % 2 * 16))});
    }
  }

 private:
  static constexpr int kWords = (sizeof(T) * kSize + 3) / 4;
  Pack<unsigned, kWords> words_;
};

// Stores value_at(0) to value_at(kSize - 1). Rounding two at once takes half the instructions.
template <int kSize, typename T, typename ValueAt>
void write(T* address, ValueAt value_at) {
  if constexpr (kSize == 1) {
    *address = from_float<T>(value_at(0));
  } else {
    constexpr int kWords = sizeof(T) * kSize / 4;
    Pack<unsigned, kWords> words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (sizeof(T) == 4) {
        words[i] = __float_as_uint(value_at(i));
      } else {
        const float low = value_at(2 * i);
        const float high = value_at(2 * i + 1);
        if constexpr (kIsBFloat16<T>) {
          asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(words[i]) : "f"(high), "f"(low));
        } else {
          asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(words[i]) : "f"(high), "f"(low));
        }
      }
    }
    store(reinterpret_cast<unsigned*>(address), words);
  }
}
