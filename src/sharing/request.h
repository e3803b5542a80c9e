/* What the owner of some memory asks of a peer on its host, and what the peer answers. Plain data. */
#ifndef WEFT_SHARING_REQUEST_H
#define WEFT_SHARING_REQUEST_H

#include "memory/ipc_types.h"

enum weft_request_kind {
  WEFT_MAP_PIECE, /* the pieces of one export come in order, each with its descriptor if it has one */
  WEFT_UNMAP,     /* no call of any rank can still use the export */
  WEFT_UNMAP_ALL, /* the same for all that came over this connection */
};

struct weft_share_request {
  uint32_t kind;
  uint32_t pieces;
  uint64_t id;    /* of the export; never 0, and never used again */
  uint64_t bytes; /* of all its pieces */
  struct weft_ipc_export piece;
};

struct weft_share_answer {
  uint64_t address;  /* of the first piece */
  char refusal[248]; /* empty unless it could not be mapped */
};

#endif
