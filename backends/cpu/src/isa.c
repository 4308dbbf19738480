/* Choose the kernels. This file is built with baseline flags, so it runs on any CPU. */
#include <stdlib.h>

#include "error.h"
#include "kernels/kernels.h"

extern const kernel_table kernels_generic;

typedef struct {
  const char *forced_as; /* Its value of CT2_FORCE_CPU_ISA. */
  const kernel_table *table;
  bool supported;
} candidate;

#if defined(__x86_64__)
#include <cpuid.h>

extern const kernel_table kernels_avx2, kernels_avx512, kernels_avx512_vnni;

#define ISA_NAMES "GENERIC, AVX, AVX2, AVX512 or AVX512_NO_VNNI"

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* The registers that the operating system saves. Without that, a CPU's support is of no use. */
static unsigned saved_state(void) {
  unsigned low, high;
  __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

/* Fastest first. */
static int list_candidates(candidate *list) {
  unsigned a, b = 0, c = 0, d, basic = 0;
  __get_cpuid(1, &a, &d, &basic, &d);
  __get_cpuid_count(7, 0, &a, &b, &c, &d);
  unsigned state = basic & bit_OSXSAVE ? saved_state() : 0;
  bool avx = basic & bit_AVX && has_all(state, 0x06);
  bool avx2 = avx && b & bit_AVX2 && has_all(basic, bit_FMA | bit_F16C);
  bool avx512 = avx2 && has_all(state, 0xe6) &&
                has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  bool vnni = avx512 && c & bit_AVX512VNNI;
#ifdef TOLKA_EMULATE_AVX512
  avx512 = vnni = avx2;
#endif
  list[0] = (candidate){"AVX512", &kernels_avx512_vnni, vnni};
  list[1] = (candidate){"AVX512", &kernels_avx512, avx512};
  list[2] = (candidate){"AVX512_NO_VNNI", &kernels_avx512, avx512};
  list[3] = (candidate){"AVX2", &kernels_avx2, avx2};
  list[4] = (candidate){"AVX", &kernels_generic, avx};
  list[5] = (candidate){"GENERIC", &kernels_generic, true};
  return 6;
}
#else
#define ISA_NAMES "GENERIC"

static int list_candidates(candidate *list) {
  list[0] = (candidate){"GENERIC", &kernels_generic, true};
  return 1;
}
#endif

tolka_status choose_kernels(const kernel_table **table, const char **reason) {
  const char *forced = getenv("CT2_FORCE_CPU_ISA");
  if (forced && !*forced) forced = NULL;
  candidate list[8];
  int count = list_candidates(list);
  bool known = false;
  for (int i = 0; i < count; i++) {
    if (forced && strcmp(forced, list[i].forced_as)) continue;
    known = true;
    if (!list[i].supported) continue;
    *table = list[i].table;
    *reason = forced ? "CT2_FORCE_CPU_ISA sets it" : "the fastest that this CPU and system support";
    return TOLKA_OK;
  }
  REQUIRE(known, "Invalid CPU ISA: %.64s. Set CT2_FORCE_CPU_ISA to " ISA_NAMES ", or unset it.",
          forced);
  return fail(TOLKA_INVALID_ARGUMENT,
              "The CPU does not support %s, which CT2_FORCE_CPU_ISA asks for. Unset it.", forced);
}
