#pragma once

// The argument of batched.cu, shared by host and device.
struct ForeachArguments {
  struct Place {
    const void* inputs[3];
    void* result;
    float scalar;
  };

  Place places[8];
  const void* factor;  // if not null, it stands for every scalar
  unsigned long long packs;
};
