/* Opens the library as another language's runtime would, twice over. */
#include <dlfcn.h>
#include <stdint.h>

int main(int argc, char **argv) {
  for (int round = 0; argc == 2 && round < 2; round++) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL), *model;
    int32_t (*load)(const char *, const char *, void **);
    *(void **)&load = dlsym(library, "tolka_load");
    if (load(argv[1], 0, &model)) return 1;
    dlclose(library);
  }
  return 0;
}
