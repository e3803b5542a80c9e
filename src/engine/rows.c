#include "engine/rows.h"

#include <stddef.h>

uint64_t *weft_row_take(struct weft_rows *rows) {
  for (int i = 0; i < WEFT_MOST_ROWS && i < WEFT_ROW_WORDS / rows->width; i++)
    if (!rows->users[i] && atomic_compare_exchange_strong(&rows->users[i], &(int){0}, 1))
      return rows->words + (size_t)i * rows->width;
  return NULL;
}

atomic_int *weft_row_users(struct weft_rows *rows, const uint64_t *row) {
  return &rows->users[(row - rows->words) / rows->width];
}
