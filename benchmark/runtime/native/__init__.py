"""What the LCA solver and the convolution kernels share: vector code, threads and the cache of compiled functions."""
