/* Choose the kernels. This file is built with baseline flags, so it runs on any CPU. */
#include <stdlib.h>

#include "error.h"
#include "kernels/kernels.h"
#include "platform.h"

typedef struct {
  const char *forced_as; /* Its value of CT2_FORCE_CPU_ISA. */
  unsigned needs;
  const kernel_table *table; /* NULL if the build left it out. */
} candidate;

#define IF_BUILT(name) (BUILT_##name ? &kernels_##name : NULL)

/* Fastest first. */
static const candidate CANDIDATES[] = {
#if defined(__x86_64__)
#define ISA_NAMES "GENERIC, AVX, AVX2, AVX_VNNI, AVX512_NO_VNNI, AVX512 or AMX"
    {"AMX", CPU_AMX, BUILT_amx ? &kernels_avx512_vnni : NULL},
    {"AVX512", CPU_AVX512_VNNI, IF_BUILT(avx512_vnni)},
    {"AVX512", CPU_AVX512, IF_BUILT(avx512)},
    {"AVX512_NO_VNNI", CPU_AVX512, IF_BUILT(avx512)},
    {"AVX_VNNI", CPU_AVX_VNNI, IF_BUILT(avx_vnni)},
    {"AVX2", CPU_AVX2, IF_BUILT(avx2)},
    {"AVX", CPU_AVX, IF_BUILT(generic)},
#elif defined(__aarch64__)
#define ISA_NAMES "GENERIC, NEON_NO_DOTPROD, NEON_NO_I8MM or NEON"
    {"NEON", CPU_DOTPROD | CPU_I8MM, IF_BUILT(neon_i8mm)},
    {"NEON", CPU_DOTPROD, IF_BUILT(neon_dotprod)},
    {"NEON", 0, IF_BUILT(neon)},
    {"NEON_NO_I8MM", CPU_DOTPROD, IF_BUILT(neon_dotprod)},
    {"NEON_NO_DOTPROD", 0, IF_BUILT(neon)},
#else
#define ISA_NAMES "GENERIC"
#endif
    {"GENERIC", 0, IF_BUILT(generic)}};

/* Returns NULL, and says why in `obstacle`, if kernels that the CPU supports cannot be used. */
static const kernel_table *prepare(const candidate *choice, const char **obstacle) {
  if (!choice->table) {
    *obstacle = "the compiler that built Tolka was too old for some of this CPU's instructions";
    return NULL;
  }
#if BUILT_amx
  if (choice->needs == CPU_AMX) {
    bool is_permitted = permit_amx();
    const kernel_table *table = is_permitted ? checked_amx_kernels() : NULL;
    if (!table)
      *obstacle = is_permitted ? "the AMX kernels failed their check against AVX-512"
                               : "the operating system refused the use of AMX";
    return table;
  }
#endif
  return choice->table;
}

tolka_status choose_kernels(const kernel_table **table, const char **reason) {
  const char *forced = getenv("CT2_FORCE_CPU_ISA"), *obstacle = NULL;
  if (forced && !*forced) forced = NULL;
  unsigned features = cpu_features();
  bool known = false;
  for (size_t i = 0; i < sizeof CANDIDATES / sizeof *CANDIDATES; i++) {
    const candidate *next = &CANDIDATES[i];
    if (forced && strcmp(forced, next->forced_as)) continue;
    known = true;
    if (next->needs & ~features || !(*table = prepare(next, &obstacle))) continue;
    *reason = forced     ? "CT2_FORCE_CPU_ISA sets it"
              : obstacle ? obstacle
                         : "the fastest that this CPU and system support";
    return TOLKA_OK;
  }
  REQUIRE(known, "Invalid CPU ISA: %.64s. Set CT2_FORCE_CPU_ISA to " ISA_NAMES ", or unset it.",
          forced);
  REQUIRE(!obstacle, "CT2_FORCE_CPU_ISA asks for %s, but %s. Unset it.", forced, obstacle);
  return fail(TOLKA_INVALID_ARGUMENT,
              "The CPU does not support %s, which CT2_FORCE_CPU_ISA asks for. Unset it.", forced);
}
