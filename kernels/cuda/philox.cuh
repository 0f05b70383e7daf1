// The random numbers of stock's kernels: Philox 4x32-10, with a stream for each thread.

#pragma once

inline Pack<unsigned, 4> philox(unsigned long long seed, unsigned long long counter,
                                unsigned stream) {
  using Wide = unsigned long long;
  Pack<unsigned, 4> words{{unsigned(counter), unsigned(counter >> 32), stream, 0}};
  unsigned low_key = seed;
  unsigned high_key = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const Wide first = Wide{words[0]} * 0xd2511f53;
    const Wide second = Wide{words[2]} * 0xcd9e8d57;
    words = {{unsigned(second >> 32) ^ words[1] ^ low_key, unsigned(second),
              unsigned(first >> 32) ^ words[3] ^ high_key, unsigned(first)}};
    low_key += 0x9e3779b9;
    high_key += 0xbb67ae85;
  }
  return words;
}

inline float uniform_of(unsigned word) { return fmaf(word, 0x1p-32f, 0x1p-33f); }
