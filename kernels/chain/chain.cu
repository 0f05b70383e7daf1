// A chain of elementwise ops in one pass. source.cpp generates ENTRY and run().

extern "C" __global__ void __launch_bounds__(kThreads)
    ENTRY(const __grid_constant__ Arguments arguments) {
  run(arguments, Tile(arguments));
}
