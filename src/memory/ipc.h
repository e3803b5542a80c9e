/* Exporting a caller's buffer to the ranks that can map this one's memory. `device` is current during every
 * call, and is -1 for a host rank. */
#ifndef WEFT_MEMORY_IPC_H
#define WEFT_MEMORY_IPC_H

#include "memory/ipc_types.h"
#include "topology/topology.h"

/* Fails if the buffer is not the rank's kind of memory. `*fd` is -1 or the caller's to close. */
weftResult_t weft_ipc_export(struct weft_ipc_export *export, int *fd, int device, void *buffer, size_t bytes);

/* Close the import whatever the result. */
weftResult_t weft_ipc_import(struct weft_ipc_import *import, const struct weft_ipc_export *export, int fd,
                             int device, const struct weft_endpoint *exporter,
                             const struct weft_endpoint *importer);

/* Maps a whole VMM allocation behind those that `import` holds already, in a range of `total_bytes`. */
weftResult_t weft_ipc_import_piece(struct weft_ipc_import *import, const struct weft_ipc_export *export,
                                   int fd, int device, size_t total_bytes);

void weft_ipc_close(struct weft_ipc_import *import);

#endif
