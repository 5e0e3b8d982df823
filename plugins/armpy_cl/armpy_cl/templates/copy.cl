// For memory that only kernels may touch. `range` is the offset in `to`, and the number of bytes.
kernel void copy_bytes(global const uchar *from, global uchar *to, ulong2 range) {
    const size_t i = get_global_id(0);
    if (i < range.y) to[range.x + i] = from[i];
}
