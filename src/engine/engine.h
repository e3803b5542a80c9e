/* An engine runs a communicator's calls: as kernels on CUDA memory, or on the calling thread on host memory.
 * It owns the channels, and the state of the lanes that use them. */
#ifndef WEFT_ENGINE_ENGINE_H
#define WEFT_ENGINE_ENGINE_H

#include "collectives/compound.h"
#include "engine/rows.h"
#include "engine/snapshot.h"
#include "transport/channels.h"

struct weft_engine {
  const struct weft_engine_ops *ops;
  int device; /* -1 on host memory */
  const struct weft_settings *settings;
  /* Reports a failure after which the peers would wait in vain. */
  void (*failed)(void *context, weftResult_t code, const char *message);
  void *context;

  /* Set before `prepare`. What they point to outlives the engine. */
  int rank, nranks;
  const struct weft_layout *layout;
  const struct weft_endpoint *endpoints; /* by rank */
  struct weft_channels channels;

  struct weft_map map; /* the host's copy */
  struct weft_view view;
  struct weft_rows *rows;
  /* In host memory: the lanes' own, or the copies that `fetch_counters` brings up to date. */
  struct weft_lane_state *readable_lane;
  struct weft_counters *readable_counters;
  void *state;          /* of one kind of engine; NULL before `open` and after `close` */
  uint64_t collectives; /* issued so far, not counting a graph's replays; other threads read it atomically */
  bool suspended;       /* its buffers are released */
};

/* One communicator's sends and receives, as the lanes take them. */
struct weft_message_list {
  const struct weft_message *messages;
  int nmessages, nflows;
  int lanes;
  const weftStream_t *streams; /* all that the calls named, each once */
  int nstreams;
};

struct weft_gpu_bytes {
  uint64_t suspendable, persistent;
};

typedef weftResult_t weft_comm_body(weftComm_t comm, void *argument);

struct weft_engine_ops {
  /* Calls `body` with the last two arguments, where it may allocate and wait: on the engine's device, and out
   * of reach of any graph capture. Every operation but the three that run calls is used inside it. */
  weftResult_t (*within)(const struct weft_engine *engine, weft_comm_body *body, weftComm_t comm,
                         void *argument);

  /* Before the channels are opened: does what can fail without them, and gives a stream for their copies. */
  weftResult_t (*open)(struct weft_engine *engine, weftStream_t *stream);
  /* After them: sets up the lanes' state. */
  weftResult_t (*prepare)(struct weft_engine *engine);

  /* If a lane fails, the cause is in the lanes' status or has been reported already. */
  weftResult_t (*run_collective)(struct weft_engine *engine, const struct weft_call *call,
                                 weftStream_t stream, weftEvent_t launched);
  weftResult_t (*run_compound)(struct weft_engine *engine, const struct weft_tables *tables,
                               weftStream_t stream);
  weftResult_t (*run_messages)(struct weft_engine *engine, const struct weft_message_list *list);

  /* Stores a word for each position, or zeros if `bases` is NULL. Lanes that start after its return see them,
   * and one that is running sees each word whole. From any thread. */
  weftResult_t (*write_row)(const struct weft_engine *engine, uint64_t *row, const uint64_t *bases);
  /* Gives the lanes `map.timeout_ns`. With the calls' lock. */
  weftResult_t (*write_timeout)(const struct weft_engine *engine);
  bool (*is_capturing)(weftStream_t stream);
  /* If `stream` is being captured, makes its graph a user of the row. With the calls' lock. */
  weftResult_t (*tie_row)(struct weft_engine *engine, const uint64_t *row, weftStream_t stream);

  /* Whether every call has ended, waiting until `deadline` at most. */
  bool (*settle)(struct weft_engine *engine, uint64_t deadline);
  /* Around mapping or unmapping a peer's memory in the background. The first returns false if that is not
   * safe now: see mapping_lock.h. */
  bool (*try_begin_mapping)(int device);
  void (*end_mapping)(int device);
  /* Any thread may call it after `prepare`, even during or after `close`. It does not wait for a kernel, but
   * may wait for another thread's CUDA call that does. */
  weftResult_t (*fetch_counters)(const struct weft_engine *engine);
  /* Bytes stored straight into the peer at `position`, where the engine counts them. */
  uint64_t (*bytes_sent)(const struct weft_engine *engine, int position);

  /* A suspend, with every rank settled, copies to host memory what must outlast it, and then gives the GPU
   * memory back. A resume takes this rank's memory again, and then, collectively, maps the peers' and refills
   * it. Releasing also undoes those two. */
  weftResult_t (*save_buffers)(struct weft_engine *engine);
  weftResult_t (*release_buffers)(struct weft_engine *engine);
  weftResult_t (*reserve_buffers)(struct weft_engine *engine);
  weftResult_t (*restore_buffers)(struct weft_engine *engine);
  struct weft_gpu_bytes (*gpu_bytes)(const struct weft_engine *engine);

  /* Once settled. Frees what `open` and `prepare` made, as far as they got. */
  void (*close)(struct weft_engine *engine);

  /* weftMemAlloc's memory. `release` returns false if `pointer` is not from `allocate`. */
  weftResult_t (*allocate)(void **pointer, size_t bytes);
  bool (*release)(void *pointer);
};

extern const struct weft_engine_ops weft_host_engine;

/* NULL in a build without CUDA. */
const struct weft_engine_ops *weft_cuda_engine(void);

/* The calling thread's current device; -1 where no GPU is visible. */
int weft_current_device(void);

int weft_device_count(void);

#endif
