// A chain without an anchor, in one pass. source.cpp generates ENTRY and chain::Ops.

extern "C" __global__ void __launch_bounds__(chain::kThreads)
    ENTRY(const __grid_constant__ chain::Arguments arguments) {
  chain::Tile tile(arguments);
  chain::Ops<chain::Tile> ops;
#ifdef IS_ON_LISTS
  tile.is_whole &= ops.is_aligned(tile);
#endif
  ops.read(tile);
  ops.run(tile);
}
