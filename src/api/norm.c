/* Allreduce fused with the residual's addition and an RMS norm. */
#include "api/trace.h"
#include "collectives/epilogues/attach.h"
#include "comm/checks.h"
#include "comm/group.h"
#include "comm/request.h"
#include "rma/zero_copy.h"

static weftResult_t check_shape(size_t rows, size_t hidden, weftDataType_t type, float epsilon) {
  if (type != weftFloat16 && type != weftBfloat16 && type != weftFloat32)
    return weft_fail(weftInvalidArgument, "datatype is %d; expected weftFloat16, weftBfloat16 or weftFloat32",
                     (int)type);
  if (hidden < 1 || hidden > WEFT_MAX_HIDDEN)
    return weft_fail(weftInvalidArgument, "hidden is %zu; expected 1 to %d", hidden, WEFT_MAX_HIDDEN);
  if (rows > WEFT_MAX_NORM_ROWS || rows > WEFT_MAX_BYTES / 8 / hidden)
    return weft_fail(weftInvalidArgument, "rows is %zu, which is more than any memory holds", rows);
  if (!(epsilon >= 0))
    return weft_fail(weftInvalidArgument, "epsilon is %g; expected 0 or more", epsilon);
  return weftSuccess;
}

static weftResult_t check_operand_type(int operand, weftDataType_t type, const char *name) {
  if (operand == WEFT_CONFIG_UNDEF_INT || operand == (int)type || operand == weftFloat32)
    return weftSuccess;
  return weft_fail(weftInvalidArgument, "%s is %d; expected the call's datatype or weftFloat32", name,
                   operand);
}

static weftResult_t check_options(const weftNorm_t *norm, weftDataType_t type) {
  weftResult_t result = weft_check_pointer(norm, "norm");
  if (result)
    return result;
  if (norm->size < sizeof *norm)
    return weft_fail(weftInvalidArgument, "norm->size is %zu; start from WEFT_NORM_INITIALIZER", norm->size);
  if (norm->quantized && !norm->scale == !norm->rowScales)
    return weft_fail(weftInvalidArgument, "quantized needs either scale or rowScales, but has %s",
                     norm->scale ? "both" : "neither");
  result = check_operand_type(norm->residualType, type, "residualType");
  return result ? result : check_operand_type(norm->weightType, type, "weightType");
}

static unsigned variant_of(const weftNorm_t *norm, weftDataType_t type) {
  bool widens = type != weftFloat32, has_residuals = norm->residual || norm->newResidual;
  return (norm->residual ? 0 : WEFT_NORM_NO_RESIDUAL) |
         (widens && has_residuals && norm->residualType == weftFloat32 ? WEFT_NORM_FP32_RESIDUAL : 0) |
         (widens && norm->weightType == weftFloat32 ? WEFT_NORM_FP32_WEIGHT : 0) |
         (norm->weightPlusOne ? WEFT_NORM_PLUS_ONE : 0) | (norm->scale ? WEFT_NORM_STATIC_SCALE : 0) |
         (norm->rowScales ? WEFT_NORM_ROW_SCALES : 0);
}

/* The outputs come first. */
enum {
  QUANTIZED,
  ROW_SCALES,
  RECVBUFF,
  NEW_RESIDUAL,
  OUTPUTS,
  RESIDUAL = OUTPUTS,
  WEIGHT,
  SCALE,
  SENDBUFF,
  BUFFERS
};

struct buffer {
  const char *name;
  const void *at;
  uint64_t count; /* 0 if the call does not use it */
  unsigned element;
};

/* How sendbuff may overlap recvbuff has been checked as for any allreduce. */
static bool may_overlap(const struct buffer *buffers, int output, int other) {
  if (other == SENDBUFF)
    return output == RECVBUFF || output == NEW_RESIDUAL;
  return output == NEW_RESIDUAL && other == RESIDUAL && buffers[output].at == buffers[other].at;
}

static weftResult_t check_overlaps(const struct buffer *buffers) {
  for (int i = 0; i < OUTPUTS; i++)
    for (int j = i + 1; buffers[i].count && j < BUFFERS; j++) {
      const struct buffer *a = &buffers[i], *b = &buffers[j];
      if (b->count && weft_overlap(a->at, a->count * a->element, b->at, b->count * b->element) &&
          !may_overlap(buffers, i, j))
        return weft_fail(weftInvalidArgument, "%s overlaps %s%s", a->name, b->name,
                         i == NEW_RESIDUAL && j == RESIDUAL ? ", but not as in place" : "");
    }
  return weftSuccess;
}

static weftResult_t check_buffers(const struct weft_call *call, size_t hidden) {
  const struct weft_norm *norm = &call->norm;
  uint64_t count = norm->rows * hidden, residuals = norm->variant & WEFT_NORM_NO_RESIDUAL ? 0 : count;
  unsigned element = weft_type_bytes(call->type),
           residual_element = norm->variant & WEFT_NORM_FP32_RESIDUAL ? sizeof(float) : element,
           weight_element = norm->variant & WEFT_NORM_FP32_WEIGHT ? sizeof(float) : element;
  const struct buffer buffers[BUFFERS] = {
      [QUANTIZED] = {"quantized", norm->quantized, norm->scale || norm->row_scales ? count : 0, 1},
      [ROW_SCALES] = {"rowScales", norm->row_scales, norm->row_scales ? norm->rows : 0, sizeof(float)},
      [RECVBUFF] = {"recvbuff", call->recv, count, element},
      [NEW_RESIDUAL] = {"newResidual", norm->new_residual, norm->new_residual ? count : residuals,
                        residual_element},
      [RESIDUAL] = {"residual", norm->residual, residuals, residual_element},
      [WEIGHT] = {"weight", norm->weight, count ? hidden : 0, weight_element},
      [SCALE] = {"scale", norm->scale, norm->scale && count, sizeof(float)},
      [SENDBUFF] = {"sendbuff", call->send, count, element}};
  weftResult_t result = weftSuccess;
  for (int i = 0; !result && i < BUFFERS; i++)
    result = weft_check_buffer(buffers[i].at, buffers[i].count, buffers[i].element, buffers[i].name);
  return result ? result : check_overlaps(buffers);
}

/* The arguments that both entry points have. */
struct norm_request {
  const char *function;
  const void *send;
  void *recv;
  size_t rows, hidden;
  weftDataType_t type;
  bool needs_residual;
};

/* Without rows any pointer may be NULL, so the ranks' variants cannot be compared. */
static struct weft_norm norm_of(const struct norm_request *request, const weftNorm_t *norm) {
  unsigned variant = request->rows ? variant_of(norm, request->type) : 0;
  return (struct weft_norm){.residual = norm->residual,
                            .new_residual = norm->newResidual,
                            .weight = norm->weight,
                            .quantized = norm->quantized,
                            .scale = norm->scale,
                            .row_scales = norm->rowScales,
                            .rows = request->rows,
                            .row_bytes = request->hidden * weft_type_bytes(request->type),
                            .epsilon = norm->epsilon,
                            .variant = request->needs_residual ? variant & ~WEFT_NORM_NO_RESIDUAL : variant};
}

static weftResult_t all_reduce_norm(const struct norm_request *request, const weftNorm_t *norm,
                                    weftComm_t comm, weftStream_t stream) {
  struct weft_task task;
  weft_trace_begin(request->function);
  weftResult_t result = check_options(norm, request->type);
  if (!result)
    result = check_shape(request->rows, request->hidden, request->type, norm->epsilon);
  if (!result)
    result = weft_prepare_staged(comm, WEFT_ALL_REDUCE, request->send, request->recv,
                                 request->rows * request->hidden, request->type, stream, &task);
  if (!result) {
    weft_attach_norm(&task.call, norm_of(request, norm), comm->members.nranks);
    task.find_zero_copy = weft_take_zero_copy;
    result = check_buffers(&task.call, request->hidden);
  }
  if (!result)
    result = weft_submit(&task);
  weft_trace_end();
  return weft_comm_note_result(comm, weft_groupable_result(request->function, result));
}

weftResult_t weftAllReduceRmsNorm(const void *sendbuff, void *recvbuff, size_t rows, size_t hidden,
                                  weftDataType_t datatype, const weftNorm_t *norm, weftComm_t comm,
                                  weftStream_t stream) {
  struct norm_request request = {
      __func__, sendbuff, recvbuff, rows, hidden, datatype, .needs_residual = false};
  return all_reduce_norm(&request, norm, comm, stream);
}

weftResult_t weftAllReduceResidualRmsNorm(const void *sendbuff, void *recvbuff, const void *residual,
                                          void *newResidual, const void *weight, size_t rows, size_t hidden,
                                          float epsilon, weftDataType_t datatype, weftComm_t comm,
                                          weftStream_t stream) {
  struct norm_request request = {
      __func__, sendbuff, recvbuff, rows, hidden, datatype, .needs_residual = true};
  weftNorm_t norm = WEFT_NORM_INITIALIZER;
  norm.residual = residual, norm.newResidual = newResidual, norm.weight = weight, norm.epsilon = epsilon;
  return all_reduce_norm(&request, &norm, comm, stream);
}
