/* Address rows. A row belongs to a piece of the caller's memory that the peers have mapped. By position, it
 * says where in each peer's address space that piece lies, or holds 0 while the peer has no mapping. A call
 * reads the rows of its buffers each time that it runs, and the host may change them at any time. */
#ifndef WEFT_ENGINE_ROWS_H
#define WEFT_ENGINE_ROWS_H

#include <stdatomic.h>
#include <stdint.h>

enum { WEFT_ROW_WORDS = 16384, WEFT_MOST_ROWS = 2048 };

/* On a GPU it is among the graph resources, and outlives the communicator while any graph does. */
struct weft_rows {
  uint64_t *words; /* WEFT_ROW_WORDS, in the lanes' memory */
  int width;       /* words in a row */
  atomic_int users[WEFT_MOST_ROWS];
};

/* A row with one user, or NULL if all are taken. It is zero, and must be so again when it is given back. From
 * any thread. */
uint64_t *weft_row_take(struct weft_rows *rows);

/* Whoever may still hand the row to a lane counts here, and the row is free again at 0. */
atomic_int *weft_row_users(struct weft_rows *rows, const uint64_t *row);

#endif
