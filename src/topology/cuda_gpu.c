/* What CUDA says of a rank's GPU and its peers. None of these calls creates a context. */
#include "topology/gpu.h"

#include <stdio.h>
#include <string.h>

#include "base/cuda.h"
#include "topology/cuda_nvml.h"

static weftResult_t get_flag(bool *flag, CUdevice_attribute attribute, int device) {
  CUdevice handle;
  int value = 0;
  weftResult_t result = weft_cu(weft_driver.cuDeviceGet(&handle, device), "cuDeviceGet");
  if (result == weftSuccess)
    result = weft_cu(weft_driver.cuDeviceGetAttribute(&value, attribute, handle), "cuDeviceGetAttribute");
  *flag = value != 0;
  return result;
}

static weftResult_t describe(struct weft_endpoint *endpoint, int device) {
  struct cudaDeviceProp gpu;
  weftResult_t result = weft_cuda(cudaGetDeviceProperties(&gpu, device), "cudaGetDeviceProperties");
  if (result != weftSuccess)
    return result;
  memcpy(endpoint->gpu_uuid, gpu.uuid.bytes, WEFT_UUID_BYTES);
  snprintf(endpoint->gpu_pci, sizeof endpoint->gpu_pci, "%04x:%02x:%02x.0", (unsigned)gpu.pciDomainID,
           (uint8_t)gpu.pciBusID, (uint8_t)gpu.pciDeviceID);
  endpoint->sm_count = gpu.multiProcessorCount;
  endpoint->compute_capability = 10 * gpu.major + gpu.minor;

  result = get_flag(&endpoint->vmm, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device);
  if (result != weftSuccess)
    return result;
  return get_flag(&endpoint->vmm_posix_fd, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
                  device);
}

/* The entry for `uuid`, added if need be; NULL when there is no room. */
static struct weft_gpu_peer *peer_entry(struct weft_endpoint *endpoint, const void *uuid) {
  for (int i = 0; i < endpoint->gpu_peer_count; i++)
    if (memcmp(endpoint->gpu_peers[i].uuid, uuid, WEFT_UUID_BYTES) == 0)
      return &endpoint->gpu_peers[i];
  if (endpoint->gpu_peer_count == WEFT_MAX_GPU_PEERS)
    return NULL;
  struct weft_gpu_peer *peer = &endpoint->gpu_peers[endpoint->gpu_peer_count++];
  memcpy(peer->uuid, uuid, WEFT_UUID_BYTES);
  return peer;
}

/* For a GPU that it sees, CUDA has the last word on access; only NVML knows whether that is by NVLink. A GPU
 * that does not answer may be no rank's, so it is passed over. */
static void ask_about_peer(struct weft_endpoint *endpoint, int device, int other) {
  struct cudaDeviceProp gpu;
  int reachable;
  if (cudaGetDeviceProperties(&gpu, other) != cudaSuccess ||
      cudaDeviceCanAccessPeer(&reachable, device, other) != cudaSuccess) {
    cudaGetLastError();
    return;
  }
  struct weft_gpu_peer *peer = peer_entry(endpoint, gpu.uuid.bytes);
  if (peer && !reachable)
    peer->access = WEFT_ACCESS_NONE;
  else if (peer && peer->access != WEFT_ACCESS_NVLINK)
    peer->access = WEFT_ACCESS_PCIE;
}

weftResult_t weft_gpu_detect(struct weft_endpoint *endpoint, int device) {
  int visible = 0;
  weftResult_t result = weft_driver_load();
  if (result == weftSuccess)
    result = weft_cuda(cudaGetDeviceCount(&visible), "cudaGetDeviceCount");
  if (result != weftSuccess)
    return result;
  if (device >= visible)
    return weft_fail(weftInvalidArgument,
                     "there is no GPU %d: this process sees %d; check CUDA_VISIBLE_DEVICES", device, visible);
  result = describe(endpoint, device);
  if (result != weftSuccess)
    return result;

  weft_nvml_find_peers(endpoint);
  endpoint->nvlink_rate = weft_nvml_nvlink_rate(endpoint);
  for (int other = 0; other < visible; other++)
    if (other != device)
      ask_about_peer(endpoint, device, other);
  return weftSuccess;
}
