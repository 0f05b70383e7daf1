// All that the shim needs of a core to start it.

#include <cstdio>

extern "C" [[gnu::visibility("default")]] void simmer_core_start() { std::puts("started"); }
