#include "memory/cuda_vmm.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/fd.h"
#include "base/inline.h"

#define SHAREABLE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static bool device_has(int device, CUdevice_attribute attribute) {
  CUdevice handle;
  int value = 0;
  return !weft_driver.cuDeviceGet(&handle, device) &&
         !weft_driver.cuDeviceGetAttribute(&value, attribute, handle) && value;
}

static CUmemAllocationProp properties(int device) {
  CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                              .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  if (device_has(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
    prop.requestedHandleTypes = SHAREABLE;
  prop.allocFlags.gpuDirectRDMACapable =
      device_has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
  return prop;
}

static CUdeviceptr part_address(const struct weft_vmm *vmm, int part) {
  return (CUdeviceptr)vmm->base + part * vmm->part_bytes;
}

weftResult_t weft_vmm_reserve(struct weft_vmm **vmm, int device, size_t part_bytes, int nparts) {
  CUmemAllocationProp prop = properties(device);
  size_t granule = 0;
  weftResult_t result =
      weft_cu(weft_driver.cuMemGetAllocationGranularity(&granule, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
              "cuMemGetAllocationGranularity");
  if (result)
    return result;
  part_bytes = weft_round_up(part_bytes, granule);

  struct weft_vmm *made = weft_calloc(1, sizeof *made + nparts * sizeof made->parts[0]);
  if (!made)
    return weftSystemError;
  CUdeviceptr base = 0;
  result = weft_cu(weft_driver.cuMemAddressReserve(&base, part_bytes * nparts, granule, 0, 0),
                   "reserving GPU addresses");
  if (result) {
    free(made);
    return result;
  }
  *made = (struct weft_vmm){device, (char *)base, part_bytes, nparts, 0};
  *vmm = made;
  return weftSuccess;
}

static weftResult_t allow_access(const struct weft_vmm *vmm, CUdeviceptr address, size_t bytes) {
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, vmm->device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return weft_cu(weft_driver.cuMemSetAccess(address, bytes, &access, 1), "cuMemSetAccess");
}

static weftResult_t map_part(struct weft_vmm *vmm, int part) {
  CUdeviceptr address = part_address(vmm, part);
  vmm->parts[part].held = true;
  weftResult_t result =
      weft_cu(weft_driver.cuMemMap(address, vmm->part_bytes, 0, vmm->parts[part].handle, 0), "cuMemMap");
  if (result)
    return result;
  vmm->parts[part].mapped = true;
  return allow_access(vmm, address, vmm->part_bytes);
}

weftResult_t weft_vmm_create(struct weft_vmm *vmm, int part, int *fd) {
  CUmemAllocationProp prop = properties(vmm->device);
  weftResult_t result =
      weft_cu(weft_driver.cuMemCreate(&vmm->parts[part].handle, vmm->part_bytes, &prop, 0), "cuMemCreate");
  if (result)
    return weft_fail(result, "cannot allocate %zu MiB on GPU %d: %s", vmm->part_bytes >> 20, vmm->device,
                     weft_error_message());
  result = map_part(vmm, part);
  if (result || !fd || !prop.requestedHandleTypes)
    return result;
  result = weft_cu(weft_driver.cuMemExportToShareableHandle(fd, vmm->parts[part].handle, SHAREABLE, 0),
                   "exporting GPU memory");
  if (!result)
    fcntl(*fd = weft_fd_adopt(*fd), F_SETFD, FD_CLOEXEC);
  return result;
}

weftResult_t weft_vmm_import(struct weft_vmm *vmm, int part, int fd) {
  weftResult_t result = weft_cu(
      weft_driver.cuMemImportFromShareableHandle(&vmm->parts[part].handle, (void *)(intptr_t)fd, SHAREABLE),
      "importing a peer's GPU memory");
  return result ? result : map_part(vmm, part);
}

weftResult_t weft_vmm_append(struct weft_vmm *vmm, size_t bytes, int fd, const void *fabric_handle) {
  CUdeviceptr address = (CUdeviceptr)vmm->base + vmm->appended_bytes;
  CUmemGenericAllocationHandle handle;
  weftResult_t result = weft_cu(weft_driver.cuMemImportFromShareableHandle(
                                    &handle, fabric_handle ? (void *)fabric_handle : (void *)(intptr_t)fd,
                                    fabric_handle ? CU_MEM_HANDLE_TYPE_FABRIC : SHAREABLE),
                                "importing a peer's GPU memory");
  if (result)
    return result;
  result = weft_cu(weft_driver.cuMemMap(address, bytes, 0, handle, 0), "cuMemMap");
  weft_driver.cuMemRelease(handle); /* the mapping keeps the memory */
  if (result)
    return result;
  vmm->appended_bytes += bytes;
  return allow_access(vmm, address, bytes);
}

weftResult_t weft_vmm_allocate(struct weft_vmm **vmm, int device, size_t bytes) {
  weftResult_t result = weft_vmm_reserve(vmm, device, bytes, 1);
  if (result)
    return result;
  result = weft_vmm_create(*vmm, 0, NULL);
  if (result) {
    weft_vmm_free(*vmm);
    *vmm = NULL;
  }
  return result;
}

void weft_vmm_release(struct weft_vmm *vmm) {
  if (vmm->appended_bytes) /* one call may unmap several whole mappings */
    weft_driver.cuMemUnmap((CUdeviceptr)vmm->base, vmm->appended_bytes);
  vmm->appended_bytes = 0;
  for (int part = 0; part < vmm->nparts; part++) {
    if (vmm->parts[part].mapped)
      weft_driver.cuMemUnmap(part_address(vmm, part), vmm->part_bytes);
    if (vmm->parts[part].held)
      weft_driver.cuMemRelease(vmm->parts[part].handle);
    vmm->parts[part].mapped = vmm->parts[part].held = false;
  }
}

void weft_vmm_free(struct weft_vmm *vmm) {
  if (!vmm)
    return;
  weft_vmm_release(vmm);
  weft_driver.cuMemAddressFree((CUdeviceptr)vmm->base, vmm->part_bytes * vmm->nparts);
  free(vmm);
}
