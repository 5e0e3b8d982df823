// The compiler's macros tell what it targets, where the device's properties may not. Names carry the answers.
#if defined(__AVX512BW__)
kernel void avx512() {}
#elif defined(__AVX2__)
kernel void avx2() {}
#elif defined(__SSE2__)
kernel void sse2() {}
#elif defined(__aarch64__)
kernel void neon() {}
#endif

#ifdef __clang__
kernel void clang() {}
#endif

kernel void increment(global int *values) { values[get_global_id(0)] += 1; }
