"""The tiled 2D convolution that `kernsmith demo` and the benchmarks tune."""
