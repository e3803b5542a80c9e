/* The fused norm's signature keeps every bit of its shape. */
#include <criterion/criterion.h>
#include <float.h>
#include <math.h>

#include "device/signature.h"

Test(signature, a_norm_reads_back_whole_and_fits_the_mailbox) {
  static const struct weft_norm_shape shapes[] = {{0, 1, 0, 0},
                                                  {2, 4096, 1e-5F, WEFT_NORM_NO_RESIDUAL},
                                                  {512, 32768, FLT_TRUE_MIN, WEFT_NORM_ROW_SCALES},
                                                  {1, 65535, FLT_MAX, (1 << WEFT_NORM_VARIANT_BITS) - 1},
                                                  {WEFT_MAX_NORM_ROWS, 1, INFINITY, 0}};
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    struct weft_signature signature = weft_sign_norm(shapes[i], weftBfloat16);
    struct weft_norm_shape read = weft_signature_norm(signature);
    cr_expect(read.rows == shapes[i].rows && read.hidden == shapes[i].hidden &&
                  read.epsilon == shapes[i].epsilon && read.variant == shapes[i].variant,
              "shape %zu", i);
    cr_expect_eq(weft_signature_field(signature, WEFT_FIELD_TYPE), weftBfloat16);
    cr_expect(!((signature.count | signature.what) >> 56) && !weft_signature_form(signature) &&
              !weft_signature_lane_cap(signature));
  }
}
