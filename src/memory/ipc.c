#include "memory/ipc.h"

#include <fcntl.h>

#include "base/fd.h"
#include "memory/cuda_ipc.h"
#include "memory/pages.h"

weftResult_t weft_ipc_export(struct weft_ipc_export *export, int *fd, int device, void *buffer,
                             size_t bytes) {
  *export =
      (struct weft_ipc_export){.kind = WEFT_EXPORT_ADDRESS, .device = device, .address = (uintptr_t)buffer};
  *fd = -1;
#if WEFT_HAVE_CUDA
  if (device >= 0)
    return weft_cuda_ipc_export(export, fd, bytes);
#endif
  struct weft_allocation allocation;
  if (!weft_pages_find(buffer, &allocation))
    return weftSuccess;
  if (allocation.fd < 0)
    return weft_fail(weftInvalidArgument,
                     "buff (%p) is from a weftMemAlloc before a fork, and cannot be a window in the child; "
                     "allocate it after the fork",
                     buffer);
  export->kind = WEFT_EXPORT_DESCRIPTOR;
  export->offset = (char *)buffer - allocation.base;
  export->allocation_bytes = allocation.bytes;
  if (bytes > allocation.bytes - export->offset)
    return weft_fail(weftInvalidArgument, "size is %zu, but the allocation ends %ju bytes after buff", bytes,
                     (uintmax_t)(allocation.bytes - export->offset));
  *fd = weft_fd_adopt(fcntl(allocation.fd, F_DUPFD_CLOEXEC, 0));
  return *fd < 0 ? weft_fail_errno("duplicating the memory's descriptor") : weftSuccess;
}

weftResult_t weft_ipc_import(struct weft_ipc_import *import, const struct weft_ipc_export *export, int fd,
                             int device, const struct weft_endpoint *exporter,
                             const struct weft_endpoint *importer) {
  bool same_process = weft_same_process(exporter, importer);
  if (export->kind == WEFT_EXPORT_ADDRESS) {
    if (!same_process || export->device != device)
      return weft_fail(weftInvalidArgument, "such memory cannot be shared with another %s; use weftMemAlloc",
                       same_process ? "GPU" : "process");
    import->base = (char *)(uintptr_t) export->address;
    return weftSuccess;
  }
  if (export->kind == WEFT_EXPORT_DESCRIPTOR && fd < 0)
    return weft_fail(weftSystemError, "no descriptor came from it");
#if WEFT_HAVE_CUDA
  if (device >= 0)
    return weft_cuda_ipc_import(import, export, fd, device, same_process);
#endif
  weftResult_t result = weft_pages_map(&import->pages, export->allocation_bytes, false, fd);
  if (!result)
    import->base = import->pages + export->offset;
  return result;
}

weftResult_t weft_ipc_import_piece(struct weft_ipc_import *import, const struct weft_ipc_export *export,
                                   int fd, int device, size_t total_bytes) {
#if WEFT_HAVE_CUDA
  if (device >= 0 && (export->kind == WEFT_EXPORT_DESCRIPTOR || export->kind == WEFT_EXPORT_FABRIC))
    return weft_cuda_ipc_import_piece(import, export, fd, device, total_bytes);
#endif
  (void)import, (void)export, (void)fd, (void)device, (void)total_bytes;
  return weft_fail(weftInvalidArgument,
                   "it spans several allocations that are not all exportable VMM memory");
}

void weft_ipc_close(struct weft_ipc_import *import) {
#if WEFT_HAVE_CUDA
  weft_cuda_ipc_close(import);
#endif
  if (import->pages)
    weft_pages_release(import->pages);
  *import = (struct weft_ipc_import){0};
}
