// Apart from the other probes, because inline assembly aborts the compiler of Ubuntu's PoCL 5.
kernel void probe(global int *answer) {
    uint a = 7, b, c = 0, d;
    __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
    *answer = c >> 11 & 1;
}
