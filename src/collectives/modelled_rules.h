/* Rows for GPUs joined by RDMA. They come from the model in docs/model.md, and are not measured.
 * `scripts/model --write` makes this file. rules.c defines the names that it uses. */
#ifndef WEFT_COLLECTIVES_MODELLED_RULES_H
#define WEFT_COLLECTIVES_MODELLED_RULES_H

/* clang-format off */
/* kinds                       ranks      size       algorithm      lag      lanes lane      slot */
static const struct weft_rule gpu_rdma[] = {
  {ALL_REDUCE,                 2,         ANY_SIZE,  WEFT_ONE_SHOT, 2,       4,    16 * KIB, 228 * KIB},
  {BROADCAST,                  2,         ANY_SIZE,  WEFT_EXCHANGE, 2,       4,    16 * KIB, 228 * KIB},
  {BROADCAST | REDUCES,        2,         ANY_SIZE,  WEFT_TWO_SHOT, 2,       4,    32 * KIB, 128 * KIB},
  {HALVES,                     2,         ANY_SIZE,  WEFT_TWO_SHOT, 2,       4,    16 * KIB, 228 * KIB},
  {DIRECT,                     2,         ANY_SIZE,  WEFT_EXCHANGE, 2,       4,    16 * KIB, 228 * KIB},
  {ALL_REDUCE,                 8,         20 * KIB,  WEFT_ONE_SHOT, 2,       6,    4 * KIB,  168 * KIB},
  {BROADCAST,                  8,         128 * KIB, WEFT_EXCHANGE, 2,       4,    8 * KIB,  92 * KIB},
  {BROADCAST | REDUCES,        8,         ANY_SIZE,  WEFT_TWO_SHOT, 2,       12,   8 * KIB,  68 * KIB},
  {HALVES,                     8,         ANY_SIZE,  WEFT_TWO_SHOT, 2,       16,   4 * KIB,  92 * KIB},
  {DIRECT,                     8,         ANY_SIZE,  WEFT_EXCHANGE, 2,       6,    8 * KIB,  80 * KIB},
  {ALL_REDUCE,                 16,        512 * KIB, WEFT_ONE_SHOT, 2,       12,   4 * KIB,  108 * KIB},
  {BROADCAST,                  16,        16 * KIB,  WEFT_EXCHANGE, 2,       4,    8 * KIB,  72 * KIB},
  {BROADCAST | REDUCES,        16,        ANY_SIZE,  WEFT_TWO_SHOT, 2,       16,   8 * KIB,  36 * KIB},
  {HALVES,                     16,        ANY_SIZE,  WEFT_TWO_SHOT, 2,       16,   2 * KIB,  52 * KIB},
  {DIRECT,                     16,        ANY_SIZE,  WEFT_EXCHANGE, 2,       6,    8 * KIB,  64 * KIB},
  {ALL_REDUCE,                 32,        224 * KIB, WEFT_ONE_SHOT, 2,       6,    8 * KIB,  88 * KIB},
  {BROADCAST,                  32,        3 * KIB,   WEFT_EXCHANGE, 2,       3,    8 * KIB,  56 * KIB},
  {BROADCAST | REDUCES,        32,        ANY_SIZE,  WEFT_TWO_SHOT, 2,       6,    2 * KIB,  48 * KIB},
  {HALVES,                     32,        ANY_SIZE,  WEFT_TWO_SHOT, 2,       12,   2 * KIB,  56 * KIB},
  {DIRECT,                     32,        ANY_SIZE,  WEFT_EXCHANGE, 2,       4,    16 * KIB, 56 * KIB},
  {ALL_REDUCE,                 64,        40 * KIB,  WEFT_ONE_SHOT, 2,       6,    8 * KIB,  64 * KIB},
  {BROADCAST | REDUCES,        64,        ANY_SIZE,  WEFT_TWO_SHOT, 2,       6,    4 * KIB,  44 * KIB},
  {HALVES,                     64,        ANY_SIZE,  WEFT_TWO_SHOT, 2,       6,    2 * KIB,  64 * KIB},
  {DIRECT,                     64,        ANY_SIZE,  WEFT_EXCHANGE, 2,       3,    8 * KIB,  52 * KIB},
  {ALL_REDUCE,                 128,       28 * KIB,  WEFT_ONE_SHOT, 2,       2,    8 * KIB,  72 * KIB},
  {BROADCAST | REDUCES,        128,       ANY_SIZE,  WEFT_TWO_SHOT, 2,       4,    2 * KIB,  44 * KIB},
  {HALVES,                     128,       ANY_SIZE,  WEFT_TWO_SHOT, 2,       6,    2 * KIB,  56 * KIB},
  {DIRECT,                     128,       ANY_SIZE,  WEFT_EXCHANGE, 2,       2,    8 * KIB,  52 * KIB},
  {ALL_REDUCE,                 ANY_RANKS, 20 * KIB,  WEFT_ONE_SHOT, 2,       2,    8 * KIB,  60 * KIB},
  {BROADCAST | REDUCES,        ANY_RANKS, ANY_SIZE,  WEFT_TWO_SHOT, 2,       3,    2 * KIB,  40 * KIB},
  {HALVES,                     ANY_RANKS, ANY_SIZE,  WEFT_TWO_SHOT, 2,       4,    2 * KIB,  52 * KIB},
  {DIRECT,                     ANY_RANKS, ANY_SIZE,  WEFT_EXCHANGE, 2,       1,    512,      52 * KIB},
};
/* clang-format on */

#endif
