#include "cases/cuda_memories.h"

#include <cuda.h>
#include <dlfcn.h>

#define PAGE_BYTES (2 << 20)

/* The program links no driver, so that it also starts where there is none. The runtime has loaded it by now.
 */
static void *driver_function(const char *name) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *function = driver ? dlsym(driver, name) : NULL;
  if (!function)
    die("the CUDA driver has no %s", name);
  return function;
}

static void require(CUresult status, const char *name) {
  if (status != CUDA_SUCCESS)
    die("%s: CUDA driver error %d", name, status);
}

#define DRIVER(name, ...) require(((__typeof__(name) *)driver_function(#name))(__VA_ARGS__), #name)

void memory_map(const struct memory *memory) {
  const struct arena *arena = memory->arena;
  CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                              .location = {CU_MEM_LOCATION_TYPE_DEVICE, arena->ordinal}};
  if (memory->kind == EXPORTABLE_VMM)
    prop.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  for (size_t offset = 0; offset < arena->capacity; offset += PAGE_BYTES) {
    CUmemGenericAllocationHandle handle;
    DRIVER(cuMemCreate, &handle, PAGE_BYTES, &prop, 0);
    DRIVER(cuMemMap, (CUdeviceptr)arena->device + offset, PAGE_BYTES, 0, handle, 0);
    DRIVER(cuMemRelease, handle);
  }
  CUmemAccessDesc access = {prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  DRIVER(cuMemSetAccess, (CUdeviceptr)arena->device, arena->capacity, &access, 1);
}

void memory_unmap(const struct memory *memory) {
  for (size_t offset = 0; offset < memory->arena->capacity; offset += PAGE_BYTES)
    DRIVER(cuMemUnmap, (CUdeviceptr)memory->arena->device + offset, PAGE_BYTES);
}

static bool is_vmm(enum memory_kind kind) {
  return kind == EXPORTABLE_VMM || kind == PRIVATE_VMM;
}

struct memory memory_open(struct rank *self, enum memory_kind kind, size_t bytes) {
  struct arena *arena = &self->batch->arena;
  struct memory memory = {kind, arena, *arena};
  void *device = NULL;
  ranks_barrier(self);
  if (is_vmm(kind))
    DRIVER(cuMemAddressReserve, (CUdeviceptr *)&device, bytes, PAGE_BYTES, 0, 0);
  else if (kind == STREAM_ORDERED)
    CHECK_CUDA(cudaMallocAsync(&device, bytes, arena->streams[0]));
  else
    CHECK_CUDA(kind == MANAGED ? cudaMallocManaged(&device, bytes, cudaMemAttachGlobal)
                               : cudaMalloc(&device, bytes));
  if (!device || bytes > arena->capacity)
    die("no arena of %zu bytes in memory of kind %d", bytes, kind);
  arena->device = device;
  arena->capacity = bytes;
  if (is_vmm(kind))
    memory_map(&memory);
  arena->engine->wait(arena);
  ranks_barrier(self);
  return memory;
}

void memory_close(struct rank *self, const struct memory *memory) {
  struct arena *arena = memory->arena;
  batch_clear(self->batch);
  ranks_barrier(self);
  if (is_vmm(memory->kind)) {
    memory_unmap(memory);
    DRIVER(cuMemAddressFree, (CUdeviceptr)arena->device, arena->capacity);
  } else {
    CHECK_CUDA(cudaFree(arena->device));
  }
  *arena = memory->original;
  ranks_barrier(self);
}
