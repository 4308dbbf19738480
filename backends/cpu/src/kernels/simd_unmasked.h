/* Partial vectors, for instruction sets without masked loads and stores. */
INLINE floats load_first(const float *memory, int32_t count) {
  floats x = {0};
  UNROLLED for (int i = 0; i < LANES; i++) x[i] = i < count ? memory[i] : 0;
  return x;
}
INLINE void store_first(float *memory, floats x, int32_t count) {
  for (int i = 0; i < LANES && i < count; i++) memory[i] = x[i];
}
