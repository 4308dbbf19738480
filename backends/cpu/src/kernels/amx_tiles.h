/* AMX's eight tile registers, each up to 16 rows of 64 bytes. Tile numbers are literals.
 *
 * In assembly, since gcc's intrinsics do not tell the optimizer which memory they read. */
enum { TILE_COUNT = 8, TILE_ROWS = 16, TILE_ROW_BYTES = 64 };

typedef struct {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} tile_shapes;

#ifndef TOLKA_EMULATION
/* This also clears every tile. */
#define SHAPE_TILES(shapes) __asm__ volatile("ldtilecfg %0" : : "m"(shapes))
#define RELEASE_TILES() __asm__ volatile("tilerelease")
#define CLEAR_TILE(t) __asm__ volatile("tilezero %tmm" #t)
#define LOAD_TILE(t, memory, stride)                     \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t       \
                   :                                     \
                   : "r"(memory), "r"((int64_t)(stride)) \
                   : "memory")
#define STORE_TILE(t, memory, stride)                    \
  __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)"   \
                   :                                     \
                   : "r"(memory), "r"((int64_t)(stride)) \
                   : "memory")
/* Signed bytes in `a` by unsigned ones in `b`. */
#define ADD_INT8_PRODUCT(sums, a, b) __asm__ volatile("tdpbsud %tmm" #b ", %tmm" #a ", %tmm" #sums)
#define ADD_BFLOAT16_PRODUCT(sums, a, b) \
  __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums)
#endif
