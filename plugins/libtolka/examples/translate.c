#include <stdio.h>
#include <string.h>
#include <tolka/tolka.h>

int main(int argc, char **argv) {
  if (argc != 4) {
    fputs("Usage: translate_c MODEL TEXT OPTIONS_AS_JSON\n", stderr);
    return 2;
  }
  tolka_model *model = NULL;
  tolka_result *result = NULL;
  tolka_text text = {argv[2], strlen(argv[2])};

  tolka_status status = tolka_load(argv[1], NULL, &model);
  if (status == TOLKA_OK) status = tolka_translate(model, &text, 1, argv[3], &result);
  if (status == TOLKA_OK)
    puts(tolka_result_text(tolka_result_item(result, 0)).data);
  else
    fprintf(stderr, "%s\n", tolka_last_error());

  tolka_result_free(result);
  tolka_model_free(model);
  return status != TOLKA_OK;
}
