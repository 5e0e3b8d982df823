// An OpenCL layer that makes PoCL as strict about host memory as the specification allows a driver to be.
//
// USE_HOST_PTR buffers are copies. A mapping is a copy too, and its pages allow only what it was mapped for.
// The words in STRICT_DRIVER add to that:
//   heap     USE_HOST_PTR shares private memory, but still copies shared mappings, as Rusticl does
//   svm      fine-grained shared virtual memory
//   moving   each mapping has a new address
//   arm      cl_arm_import_memory at revision 5, which allows no transfers; `coherent` adds the later property
//   khr      cl_khr_external_memory_dma_buf, on a copy that acquiring and releasing bring up to date
// Any file that can be mapped stands for a dma-buf.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum kind { ALLOCATED = 1, ARM_IMPORT, EXTERNAL };
struct record { cl_mem memory; enum kind kind; void *host; size_t size; cl_bitfield flags; int is_out; };

static const cl_icd_dispatch *next;
static cl_icd_dispatch own;
static struct record records[4096];
static void *last_svm;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int offers(const char *word) { return strstr(getenv("STRICT_DRIVER"), word) != NULL; }

static struct record *record_of(cl_mem memory) {
    for (size_t i = 0; i < sizeof records / sizeof *records; i++)
        if (records[i].memory == memory) return records + i;
    return NULL;
}

static int is(cl_mem memory, enum kind kind) { return record_of(memory) && record_of(memory)->kind == kind; }

static void forget(cl_mem memory, void *record) { memset(record, 0, sizeof(struct record)); }

static cl_mem noted(cl_mem memory, enum kind kind, void *host, size_t size, cl_bitfield flags) {
    if (!memory) return NULL;
    pthread_mutex_lock(&lock);
    struct record *record = record_of(NULL);
    *record = (struct record){memory, kind, host, size, flags};
    pthread_mutex_unlock(&lock);
    next->clSetMemObjectDestructorCallback(memory, forget, record);
    return memory;
}

static void *refuse(cl_int *status, cl_int why) {
    if (status) *status = why;
    return NULL;
}

static cl_int answer(const void *value, size_t size, void *to, size_t *needed) {
    if (to) memcpy(to, value, size);
    if (needed) *needed = size;
    return CL_SUCCESS;
}

static cl_int platform_info(cl_platform_id platform, cl_platform_info what, size_t room, void *to, size_t *needed) {
    if (what == CL_PLATFORM_NAME) return answer("Strict", sizeof "Strict", to, needed);
    return next->clGetPlatformInfo(platform, what, room, to, needed);
}

static cl_int device_info(cl_device_id device, cl_device_info what, size_t room, void *to, size_t *needed) {
    const cl_device_svm_capabilities coarse = CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
    if (what == CL_DEVICE_SVM_CAPABILITIES && !offers("svm")) return answer(&coarse, sizeof coarse, to, needed);
    if (what != CL_DEVICE_EXTENSIONS) return next->clGetDeviceInfo(device, what, room, to, needed);
    char names[8192];
    next->clGetDeviceInfo(device, what, sizeof names, names, NULL);
    if (offers("arm")) strcat(names, " cl_arm_import_memory cl_arm_import_memory_host cl_arm_import_memory_dma_buf");
    if (offers("khr")) strcat(names, " cl_khr_external_memory cl_khr_external_memory_dma_buf");
    return answer(names, strlen(names) + 1, to, needed);
}

static int is_shared_mapping(void *host) {
    FILE *maps = fopen("/proc/self/maps", "r");
    size_t start, end;
    char access[5] = "";
    while (fscanf(maps, "%zx-%zx %4s%*[^\n]", &start, &end, access) == 3 && end <= (size_t)host) {}
    fclose(maps);
    return access[3] == 's';
}

static void *svm_alloc(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment) {
    return last_svm = next->clSVMAlloc(context, flags, size, alignment);
}

static void *pages(size_t size) { return mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static cl_mem create(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *status) {
    if (flags & CL_MEM_USE_HOST_PTR && host != last_svm && (!offers("heap") || is_shared_mapping(host)))
        flags ^= CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR;
    cl_mem memory = next->clCreateBuffer(context, flags, size, host, status);
    return flags & CL_MEM_ALLOC_HOST_PTR ? noted(memory, ALLOCATED, pages(size), size, 0) : memory;
}

static void *map(cl_command_queue queue, cl_mem memory, cl_bool blocks, cl_map_flags flags, size_t offset, size_t size,
                 cl_uint count, const cl_event *events, cl_event *event, cl_int *status) {
    struct record *r = record_of(memory);
    if (!is(memory, ALLOCATED) || r->is_out || offset || size != r->size) return refuse(status, CL_INVALID_OPERATION);
    if (offers("moving")) r->host = pages(size);
    mprotect(r->host, size, PROT_READ | PROT_WRITE);
    *status = next->clEnqueueReadBuffer(queue, memory, CL_TRUE, 0, size, r->host, count, events, event);
    if (!(flags & CL_MAP_WRITE)) mprotect(r->host, size, PROT_READ);
    r->flags = flags, r->is_out = 1;
    return r->host;
}

static cl_int unmap(cl_command_queue queue, cl_mem memory, void *host, cl_uint count, const cl_event *events, cl_event *event) {
    struct record *r = record_of(memory);
    if (!is(memory, ALLOCATED) || !r->is_out || host != r->host) return CL_INVALID_VALUE;
    if (r->flags & CL_MAP_WRITE) next->clEnqueueWriteBuffer(queue, memory, CL_TRUE, 0, r->size, host, count, events, NULL);
    mprotect(host, r->size, PROT_NONE);
    r->is_out = 0;
    return next->clEnqueueMarkerWithWaitList(queue, count, events, event);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset, size_t size, void *to,
                          cl_uint count, const cl_event *events, cl_event *event) {
    if (is(memory, ARM_IMPORT)) return CL_INVALID_OPERATION;
    return next->clEnqueueReadBuffer(queue, memory, blocks, offset, size, to, count, events, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset, size_t size,
                           const void *from, cl_uint count, const cl_event *events, cl_event *event) {
    if (is(memory, ARM_IMPORT)) return CL_INVALID_OPERATION;
    return next->clEnqueueWriteBuffer(queue, memory, blocks, offset, size, from, count, events, event);
}

static cl_int copy_buffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset, size_t size,
                          cl_uint count, const cl_event *events, cl_event *event) {
    if (is(from, ARM_IMPORT) || is(to, ARM_IMPORT)) return CL_INVALID_OPERATION;
    return next->clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, size, count, events, event);
}

static void *mapped_file(int fd, size_t size, cl_mem_flags flags) {
    void *host = mmap(NULL, size, PROT_READ | (flags & CL_MEM_READ_ONLY ? 0 : PROT_WRITE), MAP_SHARED, fd, 0);
    return host == MAP_FAILED ? NULL : host;
}

static int shares_a_page_with_an_unaligned_import(size_t start, size_t size) {
    const size_t page = getpagesize();
    for (struct record *r = records; r < records + sizeof records / sizeof *records; r++) {
        const size_t other = (size_t)r->host;
        if (r->kind == ARM_IMPORT && other % page && other / page <= (start + size - 1) / page &&
            start / page <= (other + r->size - 1) / page) return 1;
    }
    return 0;
}

static cl_mem import_on_arm(cl_context context, cl_mem_flags flags, const cl_import_properties_arm *property,
                            void *host, size_t size, cl_int *status) {
    cl_import_properties_arm type = CL_IMPORT_TYPE_HOST_ARM;
    for (; property && *property; property += 2) {
        if (*property == CL_IMPORT_TYPE_ARM) type = property[1];
        else if (*property != CL_IMPORT_DMA_BUF_DATA_CONSISTENCY_WITH_HOST_ARM || !offers("coherent"))
            return refuse(status, CL_INVALID_PROPERTY);
    }
    if (type == CL_IMPORT_TYPE_DMA_BUF_ARM) host = mapped_file(*(int *)host, size, flags);
    if (!host || (size_t)host % 64 || shares_a_page_with_an_unaligned_import((size_t)host, size))
        return refuse(status, CL_INVALID_OPERATION);
    return noted(next->clCreateBuffer(context, flags | CL_MEM_USE_HOST_PTR, size, host, status), ARM_IMPORT, host, size, flags);
}

static cl_mem create_external(cl_context context, const cl_mem_properties *property, cl_mem_flags flags, size_t size,
                              void *host, cl_int *status) {
    if (!offers("khr") || property[0] != CL_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR || property[2])
        return refuse(status, CL_INVALID_PROPERTY);
    if (host || !(host = mapped_file(property[1], size, flags))) return refuse(status, CL_INVALID_VALUE);
    close(property[1]);
    return noted(next->clCreateBuffer(context, flags, size, NULL, status), EXTERNAL, host, size, flags);
}

static cl_int acquire(cl_command_queue queue, cl_uint n, const cl_mem *memory, cl_uint count, const cl_event *events, cl_event *event) {
    struct record *r = record_of(*memory);
    if (n != 1 || !is(*memory, EXTERNAL) || r->is_out++) return CL_INVALID_MEM_OBJECT;
    return next->clEnqueueWriteBuffer(queue, *memory, CL_FALSE, 0, r->size, r->host, count, events, event);
}

static cl_int release(cl_command_queue queue, cl_uint n, const cl_mem *memory, cl_uint count, const cl_event *events, cl_event *event) {
    struct record *r = record_of(*memory);
    if (n != 1 || !is(*memory, EXTERNAL) || !r->is_out--) return CL_INVALID_MEM_OBJECT;
    if (r->flags & CL_MEM_READ_ONLY) return next->clEnqueueMarkerWithWaitList(queue, count, events, event);
    return next->clEnqueueReadBuffer(queue, *memory, CL_FALSE, 0, r->size, r->host, count, events, event);
}

static void *extension_function(cl_platform_id platform, const char *name) {
    if (offers("arm") && !strcmp(name, "clImportMemoryARM")) return import_on_arm;
    if (offers("khr") && !strcmp(name, "clEnqueueAcquireExternalMemObjectsKHR")) return acquire;
    if (offers("khr") && !strcmp(name, "clEnqueueReleaseExternalMemObjectsKHR")) return release;
    return next->clGetExtensionFunctionAddressForPlatform(platform, name);
}

cl_int clGetLayerInfo(cl_layer_info what, size_t room, void *to, size_t *needed) {
    const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    return what == CL_LAYER_API_VERSION ? answer(&version, sizeof version, to, needed) : CL_INVALID_VALUE;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count, const cl_icd_dispatch **dispatch) {
    next = target;
    own.clGetPlatformInfo = platform_info;
    own.clGetDeviceInfo = device_info;
    own.clSVMAlloc = svm_alloc;
    own.clCreateBuffer = create;
    own.clCreateBufferWithProperties = create_external;
    own.clEnqueueMapBuffer = map;
    own.clEnqueueUnmapMemObject = unmap;
    own.clEnqueueReadBuffer = read_buffer;
    own.clEnqueueWriteBuffer = write_buffer;
    own.clEnqueueCopyBuffer = copy_buffer;
    own.clGetExtensionFunctionAddressForPlatform = extension_function;
    *own_count = sizeof own / sizeof(void *), *dispatch = &own;
    return CL_SUCCESS;
}

// ocl-icd 2.3.5 rejects a layer without these two.
cl_int clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count,
                                 const cl_icd_dispatch **dispatch, const void *properties) {
    return clInitLayer(count, target, own_count, dispatch);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }
