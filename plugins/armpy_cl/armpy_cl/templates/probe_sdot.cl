// LLVM's own name for the instruction, because inline assembly aborts the compiler of PoCL 6.
int4 sdot(int4, char16, char16) __asm__("llvm.aarch64.neon.sdot.v4i32.v16i8");

// PoCL may compile a kernel for any Arm processor, whatever its attributes. A function that it calls keeps them.
__attribute__((target("dotprod"), noinline))
static void multiply(global int4 *vectors) {
    vectors[0] = sdot(vectors[0], as_char16(vectors[1]), as_char16(vectors[2]));
}

kernel void probe(global int4 *vectors) { multiply(vectors + get_global_id(0)); }
