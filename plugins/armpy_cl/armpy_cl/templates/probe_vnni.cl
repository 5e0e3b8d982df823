// Apart from the other probes, because inline assembly aborts the compiler of Ubuntu's PoCL 5.
// It runs only where the compiler targets AVX2 or more, so these leaves and xgetbv exist.
kernel void probe(global int *answers) {
    uint a = 7, b, c = 0, d, saved_registers;
    __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
    __asm__("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    // AVX-512 VNNI, for short vectors too, and a system that saves those registers.
    answers[0] = (c >> 11 & b >> 31) && (saved_registers & 0xe0) == 0xe0;
    const uint last_leaf = a;
    a = 7, c = 1;
    __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
    answers[1] = last_leaf >= 1 && a >> 4 & 1 && __clang_major__ >= 12;  // AVX-VNNI, and an assembler for it.
}
