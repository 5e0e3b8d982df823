// Multiplies two matrices of ones with the instructions that product_mma.cl.j2 uses, and leaves the 16s in their place.
kernel void probe(global uint *ones) {
    local uint4 tile[96 * 1024 / 16];
    const int lane = get_local_id(0);
    const uint at = (uint)(size_t)(tile + lane + 6112);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(at), "l"(ones + 4 * lane) : "memory");
    asm volatile("cp.async.wait_all;" ::: "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(at) : "memory");
    float w = 0, x = 0, y = 0, z = 0;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%4, %5}, {%0, %1, %2, %3};"
        : "+f"(w), "+f"(x), "+f"(y), "+f"(z) : "r"(a), "r"(b), "r"(c), "r"(d));
    vstore_half((w + x + y + z) / 4, lane, (global half *)ones);
}
